"""Why is my transformer slower than an LSTM? The figures of docs/study-transformer-lstm.md. It needs a GPU."""

from functools import partial

import torch
from torch import nn

import fusible
from studies import Call, print_table, start, time_ms

BATCH, TOKENS = 128, 1024
BATCHES, LENGTHS = [1, 8, 32, 64, 128, 256], [64, 256, 512, 1024, 2048, 4096]
WIDTHS = {"Transformer": 256, "LSTM": 312}


def make_modules() -> dict[str, nn.Module]:
    layer = nn.TransformerEncoderLayer(WIDTHS["Transformer"], nhead=4, dim_feedforward=1024, batch_first=True)
    return {
        "Transformer": nn.TransformerEncoder(layer, num_layers=5),
        "LSTM": nn.LSTM(WIDTHS["LSTM"], WIDTHS["LSTM"], num_layers=5, batch_first=True),
    }


def calls_at(batch: int, tokens: int, models: dict[str, nn.Module] | dict[str, fusible.Engine]) -> dict[str, Call]:
    return {name: partial(model, torch.rand(batch, tokens, WIDTHS[name])) for name, model in models.items()}


def build(name: str, module: nn.Module) -> fusible.Engine:
    ends = {"min": (BATCHES[0], LENGTHS[0]), "opt": (BATCH, TOKENS), "max": (BATCHES[-1], LENGTHS[-1])}
    shapes = {"src" if name == "Transformer" else "input": {key: (*end, WIDTHS[name]) for key, end in ends.items()}}
    return fusible.compile(module, torch.rand(BATCH, TOKENS, WIDTHS[name]), shapes=shapes)


def main() -> None:
    start()
    modules = make_modules()
    rows = [("As written: training mode, with gradients", *time_ms(calls_at(BATCH, TOKENS, modules)).values())]
    for module in modules.values():
        module.eval()
    engines = {name: build(name, module) for name, module in modules.items()}
    with torch.inference_mode():
        rows.append(("eval() and inference_mode()", *time_ms(calls_at(BATCH, TOKENS, modules)).values()))
        # cuDNN's LSTM may use TF32 by default, and the transformer's products may not.
        torch.backends.cuda.matmul.allow_tf32 = True
        rows.append(("The same, with TF32 allowed", *time_ms(calls_at(BATCH, TOKENS, modules)).values()))
        rows.append(("fusible", *time_ms(calls_at(BATCH, TOKENS, engines)).values()))
        print_table(["ms", *modules], rows)
        print(
            fusible.compare(engines["Transformer"], engines["LSTM"], names=("the transformer", "the LSTM"), seconds=0.3)
        )

        def times_at(batch: int, tokens: int) -> list[object]:
            times = [time_ms(calls_at(batch, tokens, models), seconds=0.1) for models in (modules, engines)]
            return [batch, tokens, *times[0].values(), *times[1].values()]

        titles = ["Batch", "Tokens", *(f"{name}, {runner}" for runner in ("PyTorch", "fusible") for name in modules)]
        print_table(titles, [times_at(batch, TOKENS) for batch in BATCHES])
        print_table(titles, [times_at(BATCH, tokens) for tokens in LENGTHS])


if __name__ == "__main__":
    main()
