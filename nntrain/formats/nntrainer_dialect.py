"""Writing a model's INI sections so that NNTrainer can read them too, where it has the keys."""

from collections.abc import Iterator
from dataclasses import replace

from nntrain.config import Section, properties_of, to_text
from nntrain.layers import Loss, layers
from nntrain.network import ROLES, Description, Network, Settings


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What NNTrainer 0.6.0 reads. It refuses a file with any other type or key.
_MODEL_KEYS = _words("""
    type epochs batch_size loss save_path save_best_path continue_train input_layers label_layers
    clip_grad_by_norm loss_scale model_tensor_type tensor_format tensor_type memory_optimization
    fsu fsu_path fsu_lookahead
""")
_LAYER_KEYS = _words("""
    type input_layers input_shape activation flatten trainable distribute shared_from
    clip_grad_by_norm loss_scale weight_dtype packed engine print weight_initializer
    weight_regularizer weight_regularizer_constant weight_decay bias_initializer bias_decay
    disable_bias normalization standardization unit lora_rank lora_alpha in_dim out_dim dim
    weight_name tensor_dtype filters kernel_size stride dilation padding pooling pool_size upsample
    epsilon gamma_initializer beta_initializer momentum axis moving_mean_initializer
    moving_variance_initializer dropout_rate hidden_state_activation recurrent_activation
    integrate_bias return_sequences reset_after bidirectional max_timestep timestep test
    hidden_state_zoneout_rate cell_state_zoneout_rate scaled_dot_product causal_mask num_heads
    projected_key_dim projected_value_dim output_shape return_attention_weight
    average_attention_weight mol_k start_dimension end_dimension target_shape direction
    split_number start_index end_index inplace inplace_direction exponent flip_direction
    random_translate num_class
""")
_LAYER_TYPES = _words("""
    input fully_connected embedding weight conv1d conv2d conv2dtranspose pooling2d upsample2d
    batch_normalization layer_normalization dropout activation mse cross_sigmoid cross_softmax
    constant_derivative rnn gru lstm rnncell grucell lstmcell zoneout_lstmcell attention
    multi_head_attention mol_attention positional_encoding flatten reshape permute concat split
    slice gather channel_shuffle reduce_mean reduce_sum identity multiout cast addition add
    subtract multiply divide pow sqrt sin cos tan negative matmul preprocess_flip
    preprocess_translate preprocess_l2norm centroid_knn
""")
_RATE_KEYS = _words("type learning_rate decay_rate decay_steps")
_KEYS_AND_TYPES = {
    "Model": (_MODEL_KEYS, None),
    "Optimizer": (
        _RATE_KEYS | _words("beta1 beta2 epsilon torch_ref weight_decay"),
        _words("sgd adam adamw"),
    ),
    "LearningRateScheduler": (
        _RATE_KEYS | _words("iteration max_learning_rate min_learning_rate"),
        _words("constant exponential step cosine linear"),
    ),
    **dict.fromkeys(ROLES.values(), (_words("type path buffer_size"), _words("file"))),
}


def _vocabulary(section: Section) -> tuple[frozenset[str], frozenset[str] | None]:
    return _KEYS_AND_TYPES.get(section.name, (_LAYER_KEYS, _LAYER_TYPES))


def translated(network: Network, description: Description) -> Description:
    """Rewrite a description so that it means the same model to NNTrainer."""
    model = description.model.without("type").with_values(type="NeuralNetwork")
    if "label_layers" in model:
        model = model.with_values(label_layers=_loss_names(network))
    description = replace(description, model=model)
    optimizer = network.optimizer
    if optimizer and description.optimizer and not description.scheduler:
        # NNTrainer rounds an optimizer's rates to 6 decimals, but not a scheduler's.
        rates = {
            "learning_rate": optimizer.learning_rate,
            "decay_rate": optimizer.decay_rate,
            "decay_steps": optimizer.decay_steps,
        }
        if any(rate and round(rate, 6) != rate for rate in rates.values()):
            kind = "exponential" if optimizer.decay_rate else "constant"
            scheduler = Section.of("LearningRateScheduler", type=kind, **rates)
            bare = description.optimizer.without(*rates)
            description = replace(description, optimizer=bare, scheduler=scheduler)
    return description


def _loss_names(network: Network) -> list[str]:
    """The output layers as NNTrainer names them: a loss that `[Model]` adds is type + number."""
    outputs, loss = network.trace.outputs, network.settings.loss
    nodes = [network.layers[s.name] for s in network.description.layers if s.name in outputs]
    bare = [node for node in nodes if not isinstance(node.layer, Loss)]
    names = {}
    for number, node in enumerate(bare if loss in ("mse", "cross") else []):
        kind = "mse" if loss == "mse" else f"cross_{to_text(node.layer.activation)}"
        if kind in layers and f"{kind}{number}" not in network.layers:
            names[node.name] = f"{kind}{number}"
    return [names.get(name, name) for name in outputs]


def without_default_keys(description: Description, sections: list[Section]) -> Iterator[Section]:
    """Drop the keys that NNTrainer does not know, where they have their default value."""
    for section, (_, _, registry) in zip(sections, description.parts(), strict=True):
        cls: type = registry[section.get("type")] if registry else Settings
        ours = section.entries.keys() - _vocabulary(section)[0]
        defaults = {key: to_text(properties_of(cls)[key].default) for key in ours}
        yield section.without(*(key for key in ours if section.get(key) == defaults[key]))


def unknown_names(sections: list[Section]) -> list[str]:
    """The types and keys for which NNTrainer would refuse these sections."""
    found = []
    for section in sections:
        keys, kinds = _vocabulary(section)
        if kinds and section.get("type") not in kinds:
            found.append(f"type = {section.get('type')}")
        else:
            found += [key for key in section.entries if key not in keys]
    return list(dict.fromkeys(found))
