"""A group, as a program sees it. Each operation is queued, and returns its `Work` at once."""

import copy
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from ...devices.elements import reduction_name
from ...devices.errors import UsageError, unknown
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer, spell
from ..executor.executor import Executor
from ..executor.repeats import remember
from ..executor.resources import Resources
from .buffers import Side, block_of, require_buffer, require_fit
from .calls import Call, Terms, Work, require_own_stream
from .choosing import NO_PARAMETERS, algorithm_for
from .communicator import Communicator
from .dispatch import Addressed, Dispatcher
from .inline import InlineCall
from .members import member_number, require_tag, title_of

Counts = Sequence[int]
#: Parameters can change in place, so a call that has any is checked each time.
_REUSABLE = {"algorithm", "stream"}


class How(TypedDict, total=False):
    """The keywords that every operation takes."""

    #: A name such as "ring", or an executor. The machine's usual one, unless given.
    algorithm: str | Executor | None
    #: The algorithm's parameters.
    params: Mapping[str, Any] | None
    #: The operation follows what this stream holds, and what is queued there later follows the operation.
    #: Unless given, it follows what the main stream holds, and runs beside what is queued there later.
    stream: Stream | None


@functools.lru_cache(1024)
def _usual_terms(operation: str, count: int | None, dtype: str, op: str | None, root: int | None) -> Terms:
    """Of a call that leaves the algorithm to the machine. Millions of calls share a few."""
    return Terms(operation, count, dtype, None if op is None else reduction_name(op), root, None, NO_PARAMETERS)


class Group:
    """Members are numbered from 0 in rising order of rank. `root`, `dst` and `src` are such numbers."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        main: Stream,
        ranks: tuple[int, ...],
        name: str | None,
        works: list[Work],
        check_buffers: bool,
        resources: Resources | None = None,
    ) -> None:
        """Folded calls may be queued inline for as long as the rank's `resources` show that it has no sub streams."""
        self.ranks, self.name, self._resources = ranks, name, resources
        self.size, self.id = len(ranks), ranks.index(main.rank)
        self._dispatcher, self._main, self._works = dispatcher, main, works
        self._title, self._check_buffers = title_of(ranks, name), check_buffers
        self._calls: dict[Hashable, Call] = {}
        self._inline_calls: dict[Call, InlineCall] = {}

    def __repr__(self) -> str:
        return f"<member {self.id} of {self._title}>"

    def all_reduce(self, buffer: Buffer, op: str = "sum", *, output: Buffer | None = None, **how: Unpack[How]) -> Work:
        """In place, unless there is an `output`."""
        output = buffer if output is None else output
        return self._even("all_reduce", how, (buffer, 1), (output, 1), op=op)

    def all_gather(self, output: Buffer, input: Buffer, **how: Unpack[How]) -> Work:
        return self._even("all_gather", how, (input, 1), (output, self.size))

    def reduce_scatter(self, output: Buffer, input: Buffer, op: str = "sum", **how: Unpack[How]) -> Work:
        return self._even("reduce_scatter", how, (input, self.size), (output, 1), op=op)

    def broadcast(self, buffer: Buffer, root: int = 0, **how: Unpack[How]) -> Work:
        return self._even("broadcast", how, (buffer, 1), (buffer, 1), root=root)

    def reduce(self, buffer: Buffer, root: int = 0, op: str = "sum", **how: Unpack[How]) -> Work:
        """Into the root's buffer. The others' stay as they are."""
        return self._even("reduce", how, (buffer, 1), (buffer, 1) if self.id == root else None, op=op, root=root)

    def scatter(self, output: Buffer, input: Buffer | None = None, root: int = 0, **how: Unpack[How]) -> Work:
        """Only the root needs an `input`."""
        return self._even("scatter", how, (input, self.size) if self.id == root else None, (output, 1), root=root)

    def gather(self, output: Buffer | None, input: Buffer, root: int = 0, **how: Unpack[How]) -> Work:
        """Only the root needs an `output`."""
        return self._even("gather", how, (input, 1), (output, self.size) if self.id == root else None, root=root)

    def all_to_all(self, output: Buffer, input: Buffer, **how: Unpack[How]) -> Work:
        return self._even("all_to_all", how, (input, self.size), (output, self.size))

    def barrier(self, **how: Unpack[How]) -> Work:
        return self._even("barrier", how, None, None)

    def all_gather_v(
        self, output: Buffer, input: Buffer, counts: Counts, displacements: Counts | None = None, **how: Unpack[How]
    ) -> Work:
        """Member i's input lands at `displacements[i]`; the blocks lie end to end unless those are given."""
        return self._uneven("all_gather_v", how, input, output, {"counts": counts, "displacements": displacements})

    def reduce_scatter_v(
        self,
        output: Buffer,
        input: Buffer,
        counts: Counts,
        displacements: Counts | None = None,
        op: str = "sum",
        **how: Unpack[How],
    ) -> Work:
        blocks = {"counts": counts, "displacements": displacements}
        return self._uneven("reduce_scatter_v", how, input, output, blocks, op)

    def all_to_all_v(
        self,
        output: Buffer,
        input: Buffer,
        recv_counts: Counts,
        send_counts: Counts,
        *,
        recv_displacements: Counts | None = None,
        send_displacements: Counts | None = None,
        **how: Unpack[How],
    ) -> Work:
        sizes = {"send_counts": send_counts, "send_displacements": send_displacements}
        sizes |= {"recv_counts": recv_counts, "recv_displacements": recv_displacements}
        return self._uneven("all_to_all_v", how, input, output, sizes)

    def all_to_all_vc(self, output: Buffer, input: Buffer, counts: Sequence[Counts], **how: Unpack[How]) -> Work:
        """`counts[i][j]` elements go from member i to member j. Every member gives the whole matrix."""
        return self._uneven("all_to_all_vc", how, input, output, () if counts is None else counts)

    def send(self, buffer: Buffer, dst: int, tag: Hashable = 0, **how: Unpack[How]) -> Work:
        """The nth send to `dst` under a tag meets its nth `recv` from this member under that tag.

        Where the machine's library ignores tags, as NCCL does, it meets the nth `recv` whatever the tags.
        """
        return self._issue(self._site(), how, [self._message(how, "send", buffer, dst, tag)])

    def recv(self, buffer: Buffer, src: int, tag: Hashable = 0, **how: Unpack[How]) -> Work:
        return self._issue(self._site(), how, [self._message(how, "recv", buffer, src, tag)])

    def batch_send_recv(self, messages: Iterable[Sequence[Any]], **how: Unpack[How]) -> Work:
        """Sends and receives that start together: each `("send", buffer, dst)` or `("recv", buffer, src)`.

        A fourth entry is the tag. They are matched as single calls are. Only members that have messages need call it.
        """
        batch = []
        for each in messages:
            if not isinstance(each, Sequence) or len(each) not in (3, 4) or each[0] not in ("send", "recv"):
                raise UsageError(f'a message is ("send", buffer, dst) or ("recv", buffer, src), not {each!r}')
            batch.append(self._message(how, *each))
        for _, _, call in batch[1:]:
            call.batched = True
        return self._issue(self._site(), how, batch)

    def _site(self, depth: int = 3) -> int:
        return self._main.table.here(depth)

    def _terms(
        self, how: How, operation: str, count: int | None, dtype: str, op: str | None, root: int | None
    ) -> Terms:
        if not how and (op is None or type(op) is str):
            return _usual_terms(operation, count, dtype, op, root)
        for name in how.keys() - How.__optional_keys__:
            raise unknown(f"argument of {operation}", name, sorted(How.__optional_keys__))
        size = 2 if operation == "send_recv" else self.size
        algorithm, params = algorithm_for(operation, how.get("algorithm"), how.get("params"), size)
        reduction = None if op is None else reduction_name(op)
        return Terms(operation, count, dtype, reduction, root, algorithm, params)

    def _even(
        self, name: str, how: How, input: Side, output: Side, *, op: str | None = None, root: int | None = None
    ) -> Work:
        # A training loop makes the same few calls again and again. Each is checked once, and then is the same object.
        key: tuple[object, ...] = name, input, output, op, root, type(root), how.get("algorithm")
        try:
            call = self._calls.get(key) if not how or how.keys() <= _REUSABLE else None
        except TypeError:  # not even a buffer
            call = None
        if call is None:
            call = self._even_call(name, how, input, output, op, root)
            if how.keys() <= _REUSABLE:
                remember(self._calls, key, call)
        elif self._dispatcher.early and "stream" not in how and self._resources and not self._resources.has_subs:
            inline = self._inline_calls.get(call) or self._new_inline(call)
            if inline and (work := inline.issue(self._main.table.here(3))):
                return work
        return self._collective(how, call)

    def _new_inline(self, call: Call) -> InlineCall | None:
        folder = self._dispatcher.folder
        if not (folder and folder.is_on and folder.folds_inline) or call.terms.parameters:
            return None
        inline = InlineCall(self._dispatcher, self._communicator, self.id, call, self._main, self._works)
        self._inline_calls[call] = inline
        return inline

    def _even_call(self, name: str, how: How, input: Side, output: Side, op: str | None, root: int | None) -> Call:
        root = None if root is None else member_number("root", root, self.ranks, self._title)
        count, dtype = block_of(name, input, output, self._main)
        terms = self._terms(how, name, count, dtype, op, root)
        return Call(name=name, terms=terms, input=input and input[0], output=output and output[0])

    def _uneven(self, name: str, how: How, input: Buffer, output: Buffer, counts: Any, op: str | None = None) -> Work:
        for what, buffer in (("input", input), ("output", output)):
            require_buffer(f"the {what} of {name}", buffer, self._main)
        require_fit(f"the output of {name}", output, len(output), input.element)
        terms = self._terms(how, name, None, input.dtype, op, None)
        return self._collective(
            how, Call(name=name, terms=terms, input=input, output=output, counts=copy.deepcopy(counts))
        )

    @functools.cached_property
    def _communicator(self) -> Communicator:
        communicator = self._dispatcher.communicator((self.ranks, self.name), self.ranks, self._title, pair=False)
        communicator.checks_buffers &= self._check_buffers
        return communicator

    def _collective(self, how: How, call: Call) -> Work:
        return self._issue(self._site(5), how, [(self._communicator, self.id, call)])

    def _message(self, how: How, name: str, buffer: Buffer, peer: int, tag: Hashable = 0) -> Addressed:
        sending = name == "send"
        require_buffer(f"the buffer of {name}", buffer, self._main)
        peer = member_number("dst" if sending else "src", peer, self.ranks, self._title)
        require_tag(tag)
        ignored_tag: Hashable = None
        if self._main.cluster.topology.machine.ignores_tags:
            tag, ignored_tag = 0, tag
        src, dst = (self.ranks[each] for each in ((self.id, peer) if sending else (peer, self.id)))
        title = f"{self._title}, from rank {src} to rank {dst}" + ("" if tag == 0 else f", tag {spell(tag)}")
        communicator = self._dispatcher.communicator(
            (self.ranks, self.name, src, dst, tag), (src, dst), title, pair=True
        )
        terms = self._terms(how, "send_recv", len(buffer), buffer.dtype, None, None)
        input, output = (buffer, None) if sending else (None, buffer)
        call = Call(name=name, terms=terms, input=input, output=output, ignored_tag=ignored_tag)
        return communicator, 0 if sending else 1, call

    def _issue(self, site: int, how: How, batch: Sequence[Addressed]) -> Work:
        if (stream := how.get("stream")) is not None:
            require_own_stream(self._main, stream)
        work = self._dispatcher.issue(site, self._main, stream, batch)
        self._works.append(work)
        return work
