"""Puts fusible into a FLUX pipeline of diffusers.

    python flux_pipeline.py --model FOLDER --prompt "a lighthouse at dusk" --precision fp8

Without a model, it runs a tiny pipeline with random weights, and compares the result with PyTorch's.
"""

import argparse
import sys
from typing import Any

import diffusers
import torch

import fusible


def use_fusible(transformer: Any, precision: str) -> None:
    """Compiles the transformer at its next call, so that the pipeline itself supplies the example inputs."""

    def compile_and_call(**inputs: Any) -> Any:
        del transformer.forward
        transformer.forward = fusible.compile(transformer, inputs, precision=precision)
        return transformer.forward(**inputs)

    transformer.forward = compile_and_call


def check_tiny_pipeline(device: str, precision: str) -> None:
    torch.manual_seed(0)
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=1, num_single_layers=2, num_attention_heads=2, joint_attention_dim=32, pooled_projection_dim=16
    )
    absent = dict.fromkeys(["vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"])
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipeline = diffusers.FluxPipeline(scheduler, transformer=transformer.eval(), **absent).to(device, torch.bfloat16)
    shapes = {"prompt_embeds": (1, 8, 32), "pooled_prompt_embeds": (1, 16), "latents": (1, 16, 64)}
    inputs = {name: torch.randn(shape, dtype=torch.bfloat16, device=device) for name, shape in shapes.items()}

    def denoise() -> torch.Tensor:
        latents: torch.Tensor = pipeline(**inputs, height=64, width=64, num_inference_steps=4, output_type="latent")[0]
        return latents.float()

    expected = denoise()
    use_fusible(transformer, precision)
    error = float((denoise() - expected).norm() / expected.norm())
    print(f"On {transformer.forward.device}, the latents differ from PyTorch's by {error:.1e} of their norm.")
    if not error < (0.1 if precision == "fp8" else 0.02):
        sys.exit("That is too much.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="what FluxPipeline.from_pretrained takes")
    parser.add_argument("--prompt", default="a lighthouse at dusk")
    parser.add_argument("--precision", choices=["auto", "fp8"], default="auto")
    parser.add_argument("--output", default="flux.png")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments.model is None:
        check_tiny_pipeline(device, arguments.precision)
        return
    pipeline = diffusers.FluxPipeline.from_pretrained(arguments.model, torch_dtype=torch.bfloat16).to(device)
    use_fusible(pipeline.transformer, arguments.precision)
    pipeline(arguments.prompt).images[0].save(arguments.output)


if __name__ == "__main__":
    main()
