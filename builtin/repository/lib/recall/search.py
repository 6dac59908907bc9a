"""One search: bring the index up to date if anything suggests that it is not, and ask it."""

import os
import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import yaml

from demiurge.sdk import InputContext, ToolContext
from recall import documents, vectors
from recall.documents import Entry
from recall.index import Damaged, Hit, Index, Passage, opened

BATCH = 64
LATEST_CHECKED = 50
MOST_NAMED = 5

# Embedded beside each query. If its vector changes then the model has, whatever it is called, and the index is void.
PROBE = "A heron stands in the river."


class Found(NamedTuple):
    path: str
    """From the workspace."""
    line: int
    score: float
    text: str


def render(found: Iterable[Found]) -> str:
    return "\n\n".join(f"[{one.path}:{one.line}]\n{one.text}" for one in found)


class Search:
    def __init__(self, ctx: InputContext | ToolContext, workspace: os.PathLike[str]) -> None:
        with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
            self._config = yaml.safe_load(file)
        self._ctx = ctx
        self._folder = str(self._config["folder"]).replace("\\", "/").strip("/") or "."
        self._root = os.path.normpath(f"{os.fspath(workspace)}/{self._folder}")
        named = str(self._config["suffixes"]).lower().replace(",", " ").split()
        self._suffixes = tuple(f".{suffix.lstrip('*.')}" for suffix in named)
        self.notes: list[str] = []
        """What the reader should know of the index."""

    async def find(self, query: str, count: int, *, check_all: bool = False) -> list[Found]:
        if not os.path.isdir(self._root):
            # This raises the host's own reason, where a grant is what is missing.
            os.listdir(self._root)
        query = query.encode(errors="replace")[: documents.LONGEST_PASSAGE].decode(errors="ignore")
        wanted, probe = await self._embed([query, PROBE])
        # Each folder has its own index, so that one workspace's text is never found from another.
        path = f"{self._ctx.data_dir}/{zlib.crc32(self._root.encode()):08x}.sqlite"
        try:
            hits = await self._ask(path, wanted, probe, count, check_all)
        except Damaged:
            self.notes.append("The index was damaged, so it was made again.")
            hits = await self._ask(path, wanted, probe, count, check_all)
        return [
            Found(os.path.normpath(f"{self._folder}/{hit.document.path}"), hit.line, round(hit.score, 3), hit.text)
            for hit in hits
        ]

    async def _ask(self, path: str, wanted: list[float], probe: list[float], count: int, check_all: bool) -> list[Hit]:
        with opened(path) as index:
            if index.fact("root") != self._root or not vectors.is_same(probe, index.fact("probe")):
                index.clear()
                index.set_fact("root", self._root)
                index.set_fact("probe", vectors.pack(probe))
            age = time.time() - (index.fact("checked") or 0)
            is_recent = 0 <= age < 60 * self._config["check_all_minutes"]
            is_same = index.fact("suffixes") == " ".join(self._suffixes)
            if is_recent and is_same and not check_all and all(map(self._is_current, index.latest(LATEST_CHECKED))):
                hits = index.nearest(wanted, count)
                if all(self._is_current(hit.document) for hit in hits):
                    return hits
            await self._update(index)
            # An update that stopped early leaves passages that their documents no longer have.
            return [hit for hit in index.nearest(wanted, count) if self._is_current(hit.document)]

    def _is_current(self, entry: Entry) -> bool:
        return documents.look(self._root, entry.path, is_folder=entry.is_folder) == entry

    async def _update(self, index: Index) -> None:
        """Commits as it goes, so that the next search carries on from wherever this one has to stop."""
        started, known = time.time(), index.entries()
        seen = {entry.path: entry for entry in documents.walk(self._root, self._suffixes)}
        for path in known.keys() - seen.keys():
            index.remove(path)
        index.set_fact("checked", 0)
        index.commit()
        waiting = [entry for entry in seen.values() if known.get(entry.path) != entry]
        waiting.sort(key=lambda entry: entry.modified)
        left_out: list[str] = []
        stopped = None
        while waiting and not stopped:
            try:
                await self._index_some(index, waiting, left_out)
            except RuntimeError as error:
                stopped = f"Indexing stopped: {error}."
            if waiting and not stopped and time.time() - started >= self._config["indexing_seconds"]:
                stopped = "The next search goes on indexing."
        if left_out:
            more = f", and {len(left_out) - MOST_NAMED} more" if len(left_out) > MOST_NAMED else ""
            self.notes.append(f"Left out: {'; '.join(left_out[:MOST_NAMED])}{more}.")
        if stopped:
            count = sum(not entry.is_folder for entry in waiting)
            self.notes.append(f"Documents that are not indexed yet: {count}. {stopped}")
        else:
            index.set_fact("checked", started)
            index.set_fact("suffixes", " ".join(self._suffixes))
            index.commit()

    async def _index_some(self, index: Index, waiting: list[Entry], left_out: list[str]) -> None:
        """Indexes entries from the end of `waiting`, about a batch of new passages, and takes them off it."""
        group: dict[Entry, list[tuple[int, str]]] = {}
        embedded: dict[tuple[str, str], list[float]] = {}
        new: list[tuple[str, str]] = []
        for entry in reversed(waiting):
            try:
                group[entry] = (
                    [] if entry.is_folder else list(documents.passages(documents.read(self._root, entry.path)))
                )
            except documents.Unreadable as why:
                group[entry] = []
                left_out.append(f"{entry.path} {why}")
            kept = index.vectors_of(entry.path)
            for text in dict.fromkeys(text for _, text in group[entry]):
                if text in kept:
                    embedded[entry.path, text] = vectors.unpack(kept[text])
                else:
                    new.append((entry.path, text))
            if len(new) >= BATCH or len(embedded) >= 16 * BATCH:
                break
        for start in range(0, len(new), 2 * BATCH):
            batch = new[start : start + 2 * BATCH]
            # A passage often leaves its subject to the name of its file.
            texts = [f"{os.path.splitext(os.path.basename(path))[0]}\n{text}" for path, text in batch]
            embedded.update(zip(batch, await self._embed(texts), strict=True))
        for entry, passages in group.items():
            index.put(entry, (Passage(line, text, embedded[entry.path, text]) for line, text in passages))
        index.commit()
        del waiting[-len(group) :]

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        """A text with more tokens than the model reads, such as a table of numbers, is embedded by its start."""
        try:
            return [vectors.unit(one) for one in await self._ctx.model.embed(texts, model=self._config["model"])]
        except ValueError:
            if (half := len(texts) // 2) > 0:
                return await self._embed(texts[:half]) + await self._embed(texts[half:])
            if len(texts[0]) < 32:
                raise
            return await self._embed([texts[0][: len(texts[0]) // 2]])
