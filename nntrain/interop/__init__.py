"""The model files of other runtimes, over one importer and one exporter."""
