"""Makes tests/data/tfhub-bert.zip: a tiny random BERT, exported by Google's own tool.

It needs an environment of its own: pip install tf-models-official==2.20.0 "tensorflow==2.20.*"
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from official.nlp.configs import encoders
from official.nlp.tools import export_tfhub_lib

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the film is good bad a plot dull superb . ,".split()
size = encoders.BertEncoderConfig(
    vocab_size=len(WORDS),
    hidden_size=8,
    num_layers=2,
    num_attention_heads=2,
    intermediate_size=16,
    max_position_embeddings=32,
)
config = encoders.EncoderConfig(type="bert", bert=size)
encoder, random = encoders.build_encoder(config), np.random.default_rng(0)
encoder.set_weights([random.normal(0, 0.7, weight.shape) for weight in encoder.get_weights()])
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "vocab.txt").write_text("\n".join(WORDS) + "\n")
    export_tfhub_lib.export_model(
        f"{scratch}/model",
        encoder_config=config,
        model_checkpoint_path=tf.train.Checkpoint(encoder=encoder).save(f"{scratch}/weights"),
        with_mlm=False,
        vocab_file=f"{scratch}/vocab.txt",
        do_lower_case=True,
    )
    shutil.make_archive(
        str(Path(__file__).parents[1] / "data/tfhub-bert"), "zip", f"{scratch}/model"
    )
