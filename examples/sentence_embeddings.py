"""Ranks sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2 from Hugging Face.

It needs the packages huggingface_hub and tokenizers.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import fusible

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256


def embed(sentences: list[str]) -> NDArray[np.float32]:
    """A vector of length 1 for each: the mean over its tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)

    engine = fusible.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    outputs = engine.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()
    vectors = embed([arguments.query, *arguments.sentences])
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], arguments.sentences), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
