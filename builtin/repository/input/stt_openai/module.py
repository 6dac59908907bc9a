import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

import yaml

from demiurge.sdk import InputContext

MAX_BYTES = 25 * 1024 * 1024
# The API tells a format by the file's extension, which a channel's voice message may lack or spell otherwise.
EXTENSIONS = {name: name for name in ("flac", "m4a", "mp3", "mp4", "mpeg", "mpga", "ogg", "wav", "webm")}
EXTENSIONS |= {"oga": "ogg", "opus": "ogg", "wave": "wav"}


class TranscriptionError(Exception):
    pass


def process(ctx: InputContext) -> None:
    recordings = [(item, kind) for item in ctx.input.attachments if (kind := audio_format(item))]
    if not recordings:
        return
    config = yaml.safe_load(Path(__file__).with_name("config.yaml").read_bytes())
    failures = []
    for attachment, extension in recordings:
        name = attachment["filename"]
        try:
            reply = transcribe(Path(attachment["path"]), extension, config)
        except TranscriptionError as error:
            failures.append(f"{name}: {error}")
            ctx.input.add_context(f"[The recording {name} could not be transcribed.]", role="user")
        else:
            ctx.input.add_context(render(name, reply, config), role="user")
    if failures:
        raise TranscriptionError("; ".join(failures))


def audio_format(attachment: Any) -> str | None:
    """The extension under which to send an attachment, or None if it is not a recording that the API takes."""
    media_type = (attachment.get("media_type") or "").partition(";")[0].strip().lower()
    family, _, subtype = media_type.partition("/")
    by_name = EXTENSIONS.get(Path(attachment["filename"]).suffix.lower().removeprefix("."))
    return by_name or (EXTENSIONS.get(subtype.removeprefix("x-")) if family in ("audio", "video") else None)


def transcribe(path: Path, extension: str, config: dict[str, Any]) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise TranscriptionError("it is over the API's limit of 25 MB")
    granularity = config["timestamp_granularity"]
    timed = granularity != "none"
    # Of OpenAI's models, only whisper-1 gives timestamps or the verbose format that carries them.
    fields = {
        "model": config["model"] or ("whisper-1" if timed else "gpt-4o-mini-transcribe"),
        "response_format": "verbose_json" if timed else "json",
        "timestamp_granularities[]": granularity if timed else None,
        "language": config["language"],
        "prompt": config["context_hint"],
    }
    boundary = os.urandom(16).hex()
    start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join(f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items() if value)
    head += f'{start}"file"; filename="audio.{extension}"\r\nContent-Type: application/octet-stream\r\n\r\n'
    body = b"".join([head.encode(), path.read_bytes(), f"\r\n--{boundary}--\r\n".encode()])

    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    key = config["api_key"] or os.environ.get("DEMIURGE_OPENAI_API_KEY") or os.environ.get("OPENAI_API_KEY")
    if key:
        headers["Authorization"] = f"Bearer {key}"
    elif "//api.openai.com" in config["base_url"]:
        raise TranscriptionError("there is no API key; run `demiurge secret set OPENAI_API_KEY`")
    request = urllib.request.Request(f"{config['base_url'].rstrip('/')}/audio/transcriptions", body, headers)
    try:
        with urllib.request.urlopen(request, timeout=config["timeout_seconds"]) as response:
            reply = json.load(response)
    except urllib.error.HTTPError as error:
        raise TranscriptionError(f"the API answered {error.code}: {error.read(500).decode(errors='replace')}") from None
    except (OSError, ValueError) as error:
        raise TranscriptionError(f"the request failed: {error}") from None
    if not isinstance(reply, dict) or "text" not in reply:
        raise TranscriptionError("the API's answer holds no transcript")
    return reply


def render(name: str, reply: dict[str, Any], config: dict[str, Any]) -> str:
    details = [name, reply.get("language"), reply.get("duration") and f"{float(reply['duration']):.0f} s"]
    about = f" ({', '.join(detail for detail in details if detail)})" if config["include_metadata"] else ""
    granularity = config["timestamp_granularity"]
    if pieces := reply.get(f"{granularity}s"):
        field, joint = ("word", " ") if granularity == "word" else ("text", "\n")
        text = joint.join(f"[{piece['start']:.1f}s] {piece[field].strip()}" for piece in pieces)
    else:
        text = reply["text"].strip() or "[no speech]"
    return f"Transcript of a recording{about}:\n{text}"
