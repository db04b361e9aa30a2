"""The benchmarks' models, as a user of Keras writes them."""

import keras
from keras import layers
from recipes import EMBEDDING, UNITS, WORDS, mlp_start


def build(kind: str, policy: str = "float32") -> keras.Model:
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    if kind == "mlp":
        model = keras.Sequential([keras.Input((64,)), layers.Dense(32, "relu"), layers.Dense(10)])
        model.set_weights(mlp_start())
        return model
    if kind == "cnn":
        convolutions = [layers.Conv2D(filters, 3, activation="relu") for filters in (32, 64)]
        middle = [layers.MaxPooling2D(), layers.Dropout(0.25), layers.Flatten()]
        head = [layers.Dense(128, "relu"), layers.Dropout(0.5), layers.Dense(10)]
        return keras.Sequential([keras.Input((32, 32, 3)), *convolutions, *middle, *head])
    recurrent = {"lstm": layers.LSTM, "gru": layers.GRU}[kind](UNITS)
    words = layers.Embedding(WORDS, EMBEDDING)
    return keras.Sequential([keras.Input((100,), dtype="int32"), words, recurrent, layers.Dense(2)])
