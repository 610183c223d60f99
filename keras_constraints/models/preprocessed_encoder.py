"""Joins an encoder to the preprocessor that keras-hub keeps outside its graph."""

from typing import Any, Self

import keras


@keras.saving.register_keras_serializable("keras_constraints")
class PreprocessedEncoder(keras.Model):
    """Computes `encoder(preprocessor(x))`. Token arrays bypass the preprocessor.

    It declares no input, since a preprocessor takes texts or images of any size.
    """

    def __init__(self, preprocessor: Any, encoder: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessor, self.encoder = preprocessor, encoder
        self.autocast = self.supports_jit = False
        self.built = True

    def call(self, x: Any, training: bool | None = False) -> Any:
        names = [tensor.name for tensor in self.encoder.inputs]
        is_ready = (isinstance(x, dict) and x.keys() >= {*names}) or (
            isinstance(x, list | tuple)
            and len(x) == len(names)
            and all(part.dtype != "string" for part in x)
        )
        x = x if is_ready else self.preprocessor(x)
        if isinstance(x, dict):
            x = [x[name] for name in names]
        flat = keras.tree.flatten(x)
        return self.encoder(flat if len(flat) > 1 else flat[0], training=training)

    def get_config(self) -> dict[str, Any]:
        parts = {"preprocessor": self.preprocessor, "encoder": self.encoder}
        own = keras.saving.serialize_keras_object(parts)
        return {**keras.Layer.get_config(self), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        load, names = keras.saving.deserialize_keras_object, ("preprocessor", "encoder")
        parts = {name: load(config[name], custom_objects) for name in names}
        return cls(**{**config, **parts})
