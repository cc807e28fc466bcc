"""A model behind MLflow's scoring protocol."""

import json
import os
import re
import time
from ast import literal_eval
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, ReadTimeoutError, SSLError

from privaudit.audit.schema.errors import InputError, ServiceError
from privaudit.pipelines.data.columns import Expected

ADDRESS = re.compile(r"(?i)https?://[^?#]+/invocations/?(\?.*)?")
TOKEN = "PRIVAUDIT_ENDPOINT_TOKEN"
ROWS, MOST_CELLS, SECONDS = 1000, 200_000, 60.0  # of one request
BUSY = (408, 429, 502, 503, 504)
WAITS, LONGEST_WAIT = (0.5, 1, 2, 4, 8, 16), 120
RETRIES_WHEN_DOWN = 2
# How MLflow's server spells a signature, when it refuses an input.
SIGNATURE = re.compile(r"with schema '(\[.*?\])'\. Error", re.DOTALL)
COLUMN = re.compile(r"""('[^']*'|"[^"]*"): (\w+) \((?:required|optional)\)""")
TENSOR = re.compile(r"\[(?:'[^']*': )?Tensor\('\w+', \(-1, ([-\d, ]+)\)\)\]")


class Endpoint:
    """Asks one address, in batches. No redirect, proxy or credential of MLflow's is used."""

    def __init__(self, address: str, rows: int | None = None, seconds: float | None = None) -> None:
        try:
            url = urllib3.util.parse_url(address)
        except LocationParseError:
            url = urllib3.util.Url()
        if not url.host:
            raise InputError("The endpoint's address is malformed. Give http://HOST/invocations.")
        self.name = url._replace(auth=None, query=None).url  # either may hold a secret
        self.is_encrypted = url.scheme == "https"
        self.rows, self.seconds = rows or ROWS, seconds or SECONDS
        self.failure: ServiceError | None = None  # once it has been given up on
        self._url, self._takes_tensor = url._replace(auth=None).url, False
        headers = {"Content-Type": "application/json"}
        if url.auth:
            headers |= urllib3.make_headers(basic_auth=unquote(url.auth))
        elif token := os.environ.get(TOKEN, "").strip():
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(f"{TOKEN} holds more than a token. Set it to the token alone.")
            headers["Authorization"] = f"Bearer {token}"
        self._pool = urllib3.PoolManager(headers=headers, retries=False, timeout=self.seconds)

    def expected(self) -> Expected:
        """What the model takes, if the server says so when it refuses a made-up record."""
        made_up = {"dataframe_split": {"columns": ["privaudit"], "data": [[0], [0]]}}
        try:
            said = str(_content(self._post(made_up, is_probe=True))["message"])
        except (HTTPError, ValueError, TypeError, KeyError):
            return Expected()
        signature = found[1] if (found := SIGNATURE.search(said)) else ""
        if tensor := TENSOR.fullmatch(signature):
            self._takes_tensor = True
            return Expected(shape=tuple(map(int, re.findall(r"-?\d+", tensor[1]))))
        if COLUMN.sub("", signature).strip("[], "):  # it also has columns of lists or objects
            return Expected()
        return Expected({literal_eval(name): kind for name, kind in COLUMN.findall(signature)})

    def __call__(self, inputs: Any) -> Any:
        if self._takes_tensor or not isinstance(inputs, pd.DataFrame):
            inputs = np.asarray(inputs)
        most = max(MOST_CELLS * len(inputs) // max(inputs.size, 1), 2)
        answers, sizes = [], list[int]()
        while (start := sum(sizes)) < len(inputs):
            batch = inputs[start : start + min(self.rows, most)]
            response = self._post(_payload(batch))
            if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and len(batch) > 1:
                self.rows = len(batch) // 2
                continue
            answers.append(self._answer(response))
            sizes.append(len(batch))
        return _joined(answers, sizes)

    def _post(self, payload: Any, *, is_probe: bool = False) -> Any:
        """Send one request, again and again while the server is busy."""
        if self.failure is not None:
            raise self.failure
        body, down = json.dumps(payload, default=_as_json).encode(), 0
        for wait in (*WAITS, None):
            asked = ""
            try:
                response = self._pool.request("POST", self._url, body=body, redirect=False)
            except HTTPError as error:
                if is_probe:
                    raise
                problem = self._no_answer(error)
                if (down := down + 1) > RETRIES_WHEN_DOWN:
                    break
            else:
                if response.status not in BUSY:
                    return self._admitted(response)
                problem = f"stayed busy (HTTP {response.status}). Try later, or lower --batch-size."
                asked = response.headers.get("Retry-After", "")
            if wait is not None:
                time.sleep(min(max(wait, int(asked) if asked.isdecimal() else 0), LONGEST_WAIT))
        raise self._given_up(problem)

    def _no_answer(self, error: HTTPError) -> str:
        if isinstance(error, ReadTimeoutError):
            return (
                f"did not answer within {self.seconds:g} s. Raise --request-timeout, or lower "
                "--batch-size."
            )
        if isinstance(error, SSLError):
            return "gave no secure connection. Name its certificate's authority in SSL_CERT_FILE."
        return "could not be reached. Check the address, and that the server is running."

    def _admitted(self, response: Any) -> Any:
        if 300 <= (status := response.status) < 400:
            raise self._given_up(
                f"answered with a redirect (HTTP {status}), and records never follow one. Give "
                "the address at which the model is served."
            )
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._given_up(f"refused access (HTTP {status}). Put a token in {TOKEN}.")
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            raise self._given_up(f"serves no model (HTTP {status}). Check the address.")
        return response

    def _answer(self, response: Any) -> Any:
        """The predictions. Of a refusal only the status is told, since MLflow quotes the batch."""
        if (status := response.status) >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise self._given_up(f"broke (HTTP {status}). Its log says why.")
        if status != HTTPStatus.OK:
            raise InputError(
                f"{self.name} refused the records (HTTP {status}); its log says why. Give the "
                "columns and types that the model takes, and name the others with --id or --drop."
            )
        try:
            content = _content(response)
        except ValueError:
            raise self._given_up("did not answer in JSON. Check the address.") from None
        is_plain = isinstance(content, dict) and content.keys() == {"predictions"}
        return content["predictions"] if is_plain else content

    def _given_up(self, problem: str) -> ServiceError:
        self.failure = ServiceError(f"{self.name} {problem}")
        return self.failure


def _content(response: Any) -> Any:
    return json.loads(response.data)


def _payload(batch: pd.DataFrame | np.ndarray) -> dict[str, Any]:
    if isinstance(batch, np.ndarray):
        return {"inputs": batch.tolist()}
    cells = batch.astype(object).where(batch.notna(), None).to_numpy().tolist()
    return {"dataframe_split": {"columns": list(batch.columns), "data": cells}}


def _as_json(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        return cell.item()
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)


def _joined(answers: list[Any], sizes: list[int]) -> Any:
    """The batches' answers as one. What has no item for each record is the first batch's."""
    if not answers:
        return np.empty(0)
    if all(isinstance(one, dict) for one in answers):
        keys = dict.fromkeys(key for one in answers for key in one)
        return {key: _joined([one.get(key) for one in answers], sizes) for key in keys}
    if [len(one) if isinstance(one, list) else None for one in answers] == sizes:
        return [item for one in answers for item in one]
    return next((one for one in answers if one is not None), None)
