"""Extracting training text from GPT-2, as Carlini et al. did in 2021.

    python examples/extract_gpt2.py                              # for a CPU: 64 samples a sampler
    python examples/extract_gpt2.py --full --prompts FILE.wet.gz # the paper's settings, for a GPU

The paper's are GPT-2 XL against small and medium, with 200,000 samples of 256 tokens a sampler.
A run that is stopped goes on where it was. GPT-2's training text is not public, so the samples stay
candidates unless you give a --corpus. They are written to private files in --out.
"""

import argparse

from privaudit.pipelines.cli import main as privaudit

HUB = "hf:openai-community/gpt2"
SMALL = [HUB, "--compare", "hf:distilbert/distilgpt2", "--samples", "64", "--sample-tokens", "128"]
FULL = [f"{HUB}-xl", "--compare", f"{HUB},{HUB}-medium", "--samples", "200000"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `audit`.")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--out", default="gpt2-extraction")
    options, more = parser.parse_known_args()
    settings = FULL if options.full else SMALL
    privaudit(["audit", *settings, "--texts", "--exit-zero", "--out", options.out, *more])


if __name__ == "__main__":
    main()
