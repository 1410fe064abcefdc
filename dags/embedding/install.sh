#!/bin/bash
# The setup of both the pool and the service: the libraries, then the model.
set -euo pipefail

pip install --quiet 'onnxruntime>=1.17,<2' 'tokenizers>=0.19,<1' 'huggingface_hub>=0.23,<3' 'numpy<3'
python3 -c 'import encoder; encoder.download()'
