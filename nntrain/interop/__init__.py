"""The model files of other runtimes. All formats share one importer and one exporter."""
