"""Every membership attack on one target.

python -m benchmarks.family --data FOLDER --target lenet
"""

import argparse
from pathlib import Path

from benchmarks.targets import SETTINGS
from benchmarks.tools import audit

COLUMNS = {
    "auc": "AUC",
    "tpr_at_fpr_0.01": "TPR at 1% FPR",
    "balanced_accuracy": "Balanced accuracy, tuned",
    "own_rule_balanced_accuracy": "By its own rule",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--target", choices=SETTINGS, default="lenet")
    options, passed_on = parser.parse_known_args()
    setting = SETTINGS[options.target](options.data)
    result, seconds = audit(
        setting, setting.fit(setting.member, 0)[0], "--attacks", "all", *passed_on
    )
    print("| Attack | Records | " + " | ".join(COLUMNS.values()) + " |\n" + "|---" * 6 + "|")
    for attack in result["findings"][0]["attacks"]:
        found = attack["metrics"]
        cells = [f"{found[name]['value']:.3f}" if name in found else "" for name in COLUMNS]
        print(f"| `{attack['name']}` | {attack['records']:,} | " + " | ".join(cells) + " |")
    print(f"\n{seconds:.0f} s, {result['cost']['references_trained']} references")


if __name__ == "__main__":
    main()
