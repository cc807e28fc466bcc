"""A sequence-to-sequence model as an MLflow model, since transformers has no pipeline for one.

This file is copied into the model, so it must import nothing from privaudit.
"""

from typing import Any

import mlflow
import numpy as np
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

AT_ONCE = 16


class Seq2Seq(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    """Gives the answer to each prompt."""

    def load_context(self, context: Any) -> None:
        self.model = AutoModelForSeq2SeqLM.from_pretrained(context.artifacts["model"])
        self.tokenizer = AutoTokenizer.from_pretrained(context.artifacts["model"])
        self.about = dict(context.model_config)

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        prompts, answers = [str(one) for one in np.ravel(model_input)], []
        length = {"max_length": self.about["window"]}
        for start in range(0, len(prompts), AT_ONCE):
            some = [
                self.about["joint"].replace("{prompt}", one) for one in prompts[start:][:AT_ONCE]
            ]
            given = self.tokenizer(
                some, padding=True, truncation=True, return_tensors="pt", **length
            )
            tokens = self.model.generate(**given, **length)
            answers += self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return answers


mlflow.models.set_model(Seq2Seq())
