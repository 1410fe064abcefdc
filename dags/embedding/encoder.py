"""The sentence model: text in, unit vectors out."""

import numpy

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Encoder:
    def __init__(self):
        # Only the workers have these libraries. Airflow imports this module too, whenever it parses the DAG.
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        # The files go to ~/.cache, which outlives the worker, so each machine downloads them once.
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the pool's workers are the parallelism
        self.session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

    def encode(self, text):
        ids = numpy.array([self.tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        vector = self.session.run(None, inputs)[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)
