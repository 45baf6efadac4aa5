"""Fetching bytes over HTTP: tokens made at read time, retries, and no secret in any message."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from canopyscale.core.files import redact
from canopyscale.imagery.scenes import Asset, UnreadableScene

if TYPE_CHECKING:
    import requests

ATTEMPTS = 8
FIRST_PAUSE = 0.1  # seconds; it doubles after each attempt
TIMEOUT = 60
TRANSIENT = (408, 429, 500, 502, 503, 504)
_DENIED = (401, 403)
_RENEWALS = 3
_LOGIN = "The server wants a login: add one to ~/.netrc on every worker, or set `token_url`"

_this_thread = threading.local()
_tokens: dict[str, str] = {}


def get(url: str, headers: dict[str, str] | None = None) -> "requests.Response":
    """The first response that is not a passing failure, trying again with growing pauses."""
    import requests

    # A session keeps connections open, and the cookies that an Earthdata login earns.
    session = vars(_this_thread).get("session") or requests.Session()
    _this_thread.session = session
    for attempt in range(ATTEMPTS):
        time.sleep(FIRST_PAUSE * 2 ** (attempt - 1) if attempt else 0)
        try:
            response = session.get(url, headers=headers, timeout=TIMEOUT)
        except requests.RequestException as error:
            problem = type(error).__name__  # its text quotes the URL, token and all
            continue
        if response.status_code not in TRANSIENT:
            return response
        problem = f"HTTP {response.status_code}"
    raise UnreadableScene(f"Cannot read {redact(url)}: {problem}, {ATTEMPTS} times in a row.")


def get_file(asset: Asset, headers: dict[str, str]) -> "requests.Response":
    """A successful response for an asset, whose token is renewed when it is refused."""
    for attempt in range(1 + _RENEWALS):
        response = get(_signed(asset, renew=attempt > 0), headers)
        if response.status_code not in _DENIED or not (asset.token_url or asset.item_url):
            break
    if response.status_code in _DENIED or "text/html" in _content_type(response):
        raise UnreadableScene(f"Cannot read {asset}: HTTP {response.status_code}. {_LOGIN}.")
    if not response.ok:
        raise UnreadableScene(
            f"Cannot read {asset}: HTTP {response.status_code} {response.reason}."
        )
    return response


def _content_type(response: "requests.Response") -> str:
    return response.headers.get("Content-Type", "") if response.ok else ""


def _signed(asset: Asset, renew: bool) -> str:
    address, _, query = asset.url.partition("?")
    if asset.token_url:
        if renew or asset.token_url not in _tokens:
            _tokens[asset.token_url] = _ask(asset.token_url, lambda answer: answer["token"])
        return f"{address}?{_tokens[asset.token_url].lstrip('?')}"
    if asset.item_url:
        # Only the latest is kept: a worker reads one scene at a time, and they are many.
        item_url, hrefs = vars(_this_thread).get("item", (None, {}))
        if renew or (item_url != asset.item_url and not query):
            item_url, hrefs = _this_thread.item = asset.item_url, _ask(asset.item_url, _hrefs)
        if item_url == asset.item_url:
            return hrefs.get(asset.name, asset.url)
    return asset.url


def _hrefs(item: Any) -> dict[str, str]:
    return {Asset(each["href"]).name: each["href"] for each in item["assets"].values()}


def _ask(url: str, pick: Callable[[Any], Any]) -> Any:
    response = get(url)
    try:
        return pick(response.json())
    except (ValueError, KeyError, TypeError):
        raise UnreadableScene(
            f"{redact(url)} gave no token (HTTP {response.status_code})."
        ) from None


def without_queries(text: str) -> str:
    """Text without query strings, even those of the bare paths that HTTP libraries quote."""
    return re.sub(r"\?[^\s'\"]+", "", text)


def _drop_queries(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_queries(record.getMessage()), None
    return True


for _name in ("urllib3.connectionpool", "urllib3.util.retry", "pystac_client.stac_api_io"):
    logging.getLogger(_name).addFilter(_drop_queries)
