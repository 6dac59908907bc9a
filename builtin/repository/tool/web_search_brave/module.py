import html
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import yaml

from demiurge.sdk import ToolContext, ToolResult

KEY_NAMES = ("DEMIURGE_BRAVE_SEARCH_API_KEY", "BRAVE_SEARCH_API_KEY", "BRAVE_API_KEY")


def execute(ctx: ToolContext, args: dict[str, Any]) -> ToolResult:
    config = yaml.safe_load(Path(__file__).with_name("config.yaml").read_bytes())
    key = config["api_key"] or next((os.environ[name] for name in KEY_NAMES if name in os.environ), None)
    if not key:
        return failure("there is no API key. The operator can run `demiurge secret set BRAVE_SEARCH_API_KEY`")
    dates = [args[name] for name in ("date_after", "date_before") if name in args]
    if len(dates) == 1 or (dates and "freshness" in args):
        return failure("give both date_after and date_before, or else freshness")

    query = {
        "q": args["query"],
        "count": args.get("count", 5),
        "country": args.get("country", "").upper(),
        "freshness": "to".join(dates) or args.get("freshness"),
        "text_decorations": "false",
        "result_filter": "web",
    } | {name: args.get(name) for name in ("search_lang", "ui_lang", "safesearch")}
    url = f"{config['base_url']}?{urllib.parse.urlencode({name: value for name, value in query.items() if value})}"
    request = urllib.request.Request(url, headers={"Accept": "application/json", "X-Subscription-Token": key})
    try:
        with urllib.request.urlopen(request, timeout=config["timeout_seconds"]) as response:
            reply = json.load(response)
    except urllib.error.HTTPError as error:
        return failure(f"Brave answered {error.code}: {error.read(500).decode(errors='replace')}")
    except (OSError, ValueError) as error:
        return failure(str(error))

    # `web` is absent when nothing was found.
    results = [summarize(result) for result in (reply.get("web") or {}).get("results", [])]
    data = {"query": args["query"], "results": results}
    return ToolResult(
        content=json.dumps(data, ensure_ascii=False), data=data, display_output=f"{len(results)} found on the web"
    )


def summarize(result: dict[str, Any]) -> dict[str, str]:
    summary = {
        "title": html.unescape(result["title"]),
        "url": result["url"],
        "description": html.unescape(result.get("description") or ""),
    }
    return summary | ({"age": result["age"]} if result.get("age") else {})


def failure(cause: str) -> ToolResult:
    return ToolResult(content=f"The search failed: {cause}", is_error=True)
