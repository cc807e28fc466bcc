"""A vision transformer on CIFAR-100, and the shadow attack on it.

    python examples/vit_cifar100.py           # for a CPU: a head on a frozen ViT-S/16
    python examples/vit_cifar100.py --full    # for a GPU: ViT-B/16, fine-tuned for 15 epochs

Both use 10 shadow models. --data takes any labelled images in place of torchvision's download.
"""

import argparse
from pathlib import Path

from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.session import session
from privaudit.pipelines.config.job import Job

SMALL = {"name": "vit_small_patch16_224.augreg_in21k_ft_in1k", "freeze": "backbone"}
FULL = {"name": "vit_base_patch16_224.augreg2_in21k_ft_in1k", "epochs": 15, "batch_size": 64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="Default: torchvision's test set, or with --full its training set.",
    )
    parser.add_argument("--id", help="The column of ids, if the data has one.")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("vit-cifar100"))
    options = parser.parse_args()
    path = options.data or f"torchvision:CIFAR100/{'train' if options.full else 'test'}"
    job = Job(
        name="vit-cifar100",
        data={"path": path, "id": options.id, "holdout": 0.5},
        model={"kind": "timm", "params": FULL if options.full else SMALL},
    )
    with session() as workspace:
        from privaudit.pipelines.commands.audit.command import audit
        from privaudit.pipelines.commands.train.command import train
        from privaudit.pipelines.config.request import Request

        trained = train(job, workspace)
        attacks = {"attacks": ["learned", "shadow", "shadow_logits"], "references": 10}
        request = Request(model=trained.version.uri, job=Job(audit=attacks, out=options.out))
        audited = audit(request, workspace)
    terminal.show_training(trained)
    terminal.show_audit(audited)
    for attack in audited.result.findings[0].attacks:
        for name in ("balanced_accuracy", "own_rule_balanced_accuracy"):
            if name in attack.metrics:
                print(f"{attack.title}, {name.replace('_', ' ')}: {attack.metrics[name].value:.3f}")


if __name__ == "__main__":
    main()
