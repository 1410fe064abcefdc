"""The sentence model: text in, unit vectors out."""

from pathlib import Path

import numpy
import onnxruntime
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
FOLDER = Path.home() / "model"
MAX_TOKENS = 256


def download():
    from huggingface_hub import hf_hub_download

    for name in ("onnx/model.onnx", "tokenizer.json"):
        hf_hub_download(MODEL, name, local_dir=FOLDER)


class Encoder:
    def __init__(self):
        self.tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the pool's workers are the parallelism
        self.session = onnxruntime.InferenceSession(str(FOLDER / "onnx/model.onnx"), options)

    def encode(self, text):
        ids = numpy.array([self.tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        vector = self.session.run(None, inputs)[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)
