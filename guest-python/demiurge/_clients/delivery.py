"""What `ctx.input` and `ctx.output` have in common: sending text and files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from wit_world.imports import delivery

from demiurge import _host
from demiurge._clients import session
from demiurge._values import ArtifactRef, ContentBlock, DeliveryHandle, HistoryPolicy

Block: TypeAlias = ContentBlock | Mapping[str, Any] | str
Source: TypeAlias = str | os.PathLike[str] | ArtifactRef

_KINDS = {kind.name.lower(): kind for kind in delivery.DeliveryKind}
_POLICIES = {policy.name.lower(): policy for policy in delivery.HistoryPolicy}
_ARTIFACT_KINDS = {kind.name.lower(): kind for kind in delivery.ArtifactKind}


class Keeping(TypedDict, total=False):
    """What becomes of a delivery. `history_policy` wins over `write_history`; with neither, the manifest decides."""

    write_history: bool | None
    history_policy: HistoryPolicy | None
    visible: bool
    history_text: str | None
    failure_history_text: str | None
    delivery_metadata: Mapping[str, Any] | None


class ArtifactOptions(Keeping, total=False):
    caption: str | None
    media_type: str | None
    summary: str | None
    artifact_metadata: Mapping[str, Any] | None


class NoticeClient:
    def progress(
        self, text: str, *, visible: bool = True, delivery_metadata: Mapping[str, Any] | None = None
    ) -> DeliveryHandle:
        """Shows that work is going on. It is not stored."""
        return _send("progress", _host.text(text), [], visible=visible, delivery_metadata=delivery_metadata)

    def notice(
        self, text: str, *, visible: bool = True, delivery_metadata: Mapping[str, Any] | None = None
    ) -> DeliveryHandle:
        """Shows a remark beside the conversation. It is not stored."""
        return _send("notice", _host.text(text), [], visible=visible, delivery_metadata=delivery_metadata)


class DeliveryClient(NoticeClient):
    @property
    def workspace(self) -> Path:
        """Reading or writing in it needs `fs.read` or `fs.write`."""
        return Path(session.facts().workspace)

    @property
    def session_root(self) -> Path:
        """The session's folder, where attachments arrive."""
        return Path(session.facts().session_root)

    def send_text(self, text: str, **keeping: Unpack[Keeping]) -> DeliveryHandle:
        return _send("message", _host.text(text), [], **keeping)

    def send_file(self, source: Source, **options: Unpack[ArtifactOptions]) -> DeliveryHandle:
        """Sends a file from the workspace or the session's folder, or an HTTP address."""
        return _send_artifact("file", source, **options)

    def send_image(self, source: Source, **options: Unpack[ArtifactOptions]) -> DeliveryHandle:
        return _send_artifact("image", source, **options)

    def send_audio(self, source: Source, **options: Unpack[ArtifactOptions]) -> DeliveryHandle:
        return _send_artifact("audio", source, **options)

    def send_video(self, source: Source, **options: Unpack[ArtifactOptions]) -> DeliveryHandle:
        return _send_artifact("video", source, **options)

    def send(
        self,
        blocks: Block | Sequence[Block],
        *,
        kind: Literal["message", "progress", "notice"] = "message",
        metadata: Mapping[str, Any] | None = None,
        **keeping: Unpack[Keeping],
    ) -> DeliveryHandle:
        """Sends several texts and files as one delivery."""
        texts, artifacts = [], []
        for block in map(_block, [blocks] if isinstance(blocks, str | ContentBlock | Mapping) else blocks):
            if block.type in _ARTIFACT_KINDS:
                described = block.artifact or {}
                artifacts.append(
                    _artifact(block.type, described if isinstance(described, Mapping) else asdict(described))
                )
            elif block.type not in ("text", "control"):
                raise ValueError(f"a block's type is text, image, audio, video, file or control, not {block.type!r}")
            if block.text and block.type != "control":
                texts.append(_host.text(block.text))
        keeping.setdefault("delivery_metadata", metadata)
        return _send(kind, "\n\n".join(texts), artifacts, **keeping)


def _block(block: Block) -> ContentBlock:
    if isinstance(block, str):
        return ContentBlock("text", block)
    return block if isinstance(block, ContentBlock) else ContentBlock(**{"type": "text", **block})


def _artifact(kind: str, described: Mapping[str, Any]) -> delivery.Artifact:
    source = described.get("path") or described.get("url")
    if not source:
        raise ValueError(f"the {kind} needs a path or a URL")
    return delivery.Artifact(
        kind=_ARTIFACT_KINDS[kind],
        source=_host.text(os.fspath(source)),
        filename=_host.optional_text(described.get("filename"), "filename"),
        media_type=_host.optional_text(described.get("media_type"), "media_type"),
        summary=_host.optional_text(described.get("summary"), "summary"),
        metadata=_host.describe(described.get("metadata")),
    )


def _send_artifact(
    kind: str,
    source: Source,
    *,
    caption: str | None = None,
    media_type: str | None = None,
    summary: str | None = None,
    artifact_metadata: Mapping[str, Any] | None = None,
    **keeping: Unpack[Keeping],
) -> DeliveryHandle:
    if isinstance(source, str | os.PathLike):
        source = ArtifactRef("", path=os.fspath(source))
    elif not isinstance(source, ArtifactRef):
        raise TypeError(f"send_{kind} takes a path, a URL or an ArtifactRef, not {type(source).__name__}")
    described = {
        "path": source.path or source.url,
        "media_type": media_type or source.media_type,
        "summary": summary or source.summary,
        "metadata": {**source.metadata, **(artifact_metadata or {})},
    }
    return _send("message", _host.text(caption or "", "caption"), [_artifact(kind, described)], **keeping)


def _send(
    kind: str,
    text: str,
    artifacts: list[delivery.Artifact],
    *,
    write_history: bool | None = None,
    history_policy: HistoryPolicy | None = None,
    visible: bool = True,
    history_text: str | None = None,
    failure_history_text: str | None = None,
    delivery_metadata: Mapping[str, Any] | None = None,
) -> DeliveryHandle:
    if history_policy is None and write_history is not None:
        history_policy = "persist" if write_history else "transient"
    if history_policy is not None and history_policy not in _POLICIES:
        raise ValueError(f"history_policy is persist, model_hidden or transient, not {history_policy!r}")
    if kind not in _KINDS:
        raise ValueError(f"a delivery's kind is message, progress or notice, not {kind!r}")
    request = delivery.Request(
        _KINDS[kind],
        text,
        artifacts,
        None if history_policy is None else _POLICIES[history_policy],
        bool(visible),
        _host.optional_text(history_text, "history_text"),
        _host.optional_text(failure_history_text, "failure_history_text"),
        _host.describe(delivery_metadata),
    )
    return DeliveryHandle(_host.ask(delivery.send, request))
