"""The recipe for a transformers sequence classifier."""

from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network
from privaudit.audit.models.text import text_network
from privaudit.audit.schema.errors import InputError, cannot_download
from privaudit.audit.training.freezing import freeze
from privaudit.audit.training.networks import NetworkRecipe
from privaudit.audit.training.parameters import TextParameters


class TextRecipe(NetworkRecipe[TextParameters]):
    def build(self, records: Records, device: str | None) -> Network:
        from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

        if not self.task.classes:
            raise InputError("text_classifier needs classes. Set data.task to classification.")
        given, names = self.parameters, dict(enumerate(map(str, self.task.classes)))
        labels = {"id2label": names, "label2id": {name: place for place, name in names.items()}}
        try:
            config = AutoConfig.from_pretrained(given.name, trust_remote_code=False)
            config.update({**given.arguments, **labels})
            tokenizer = AutoTokenizer.from_pretrained(given.name, trust_remote_code=False)
            if given.pretrained:
                model = AutoModelForSequenceClassification.from_pretrained(
                    given.name, config=config, ignore_mismatched_sizes=True, trust_remote_code=False
                )
            else:
                model = AutoModelForSequenceClassification.from_config(config)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise cannot_download(given.name, error) from error
        tokenizer.model_max_length = min(given.max_length, tokenizer.model_max_length)
        head = set(map(id, model.parameters())) - set(map(id, model.base_model.parameters()))
        freeze(model, given.freeze, head)
        return text_network(model.float(), tokenizer, device)
