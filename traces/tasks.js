// The spans of packing.py, unpacked: where each lies, and how to put it in words.

const PS_PER_US = 1e6;
const GROUPS = ["wait", "other", "record", "local", "transfer", "reduce", "compute", "folded", "stopped"];
const KINDS_OF_GROUP = {
  wait: ["wait", "event_wait", "wait_flag", "wait_data", "wait_packets"],
  record: ["record", "event_record", "event_reset", "store", "add"],
  local: [
    "local_copy", "local_reduce", "memset", "fill", "divide", "copy_to_host", "copy_to_device",
    "read_packets", "reduce_packets",
  ],
  transfer: ["write", "read", "put", "put_packets", "write_packets"],
  reduce: ["write_reduce", "read_reduce"],
  compute: ["compute"],
  folded: ["folded"],
};

function runningSums(differences) {
  const sums = Int32Array.from(differences);
  for (let place = 1; place < sums.length; place++) sums[place] += sums[place - 1];
  return sums;
}

/** The first place from `low` up to `high` at which `reached`, which must stay true from there on, is true. */
function bisect(low, high, reached) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Has each of the packed columns as a typed array. Times are in µs, or in steps if the run was not timed. */
class Tasks {
  static async unpack(packed) {
    const columns = Object.entries(packed.columns).map(async ([name, [type, text]]) => [
      name,
      new globalThis[type](await unpack(text).arrayBuffer()),
    ]);
    return new Tasks(packed, Object.fromEntries(await Promise.all(columns)));
  }

  constructor(packed, columns) {
    Object.assign(this, packed, columns);
    this.count = this.kind.length;
    this.index = runningSums(this.index);
    this.path = runningSums(this.path);
    this.lane = new Int32Array(this.count);
    this.lanes.forEach((_, lane) => this.lane.fill(lane, this.laneFirst[lane], this.laneFirst[lane + 1]));
    this.reads = this.kinds.map((kind) => kind.startsWith("read"));
    this.place();
  }

  place() {
    const groupOf = (kind) => GROUPS.find((group) => KINDS_OF_GROUP[group]?.includes(kind)) ?? "other";
    const groups = this.kinds.map((kind) => GROUPS.indexOf(groupOf(kind)));
    const [start, end, group] = [Float64Array, Float64Array, Uint8Array].map((Type) => new Type(this.count));
    const { gap, length, kind, stuck } = this;
    let [first, last] = [this.count ? Infinity : 0, 0];
    for (let span = 0, ps = 0; span < this.count; span++) {
      start[span] = (ps += gap[span]) / PS_PER_US;
      end[span] = (ps += length[span]) / PS_PER_US;
      group[span] = stuck[span] ? GROUPS.length - 1 : groups[kind[span]];
      first = Math.min(first, start[span]);
      last = Math.max(last, end[span]);
    }
    Object.assign(this, { start, end, group, first, last: last > first ? last : first + 1 });
  }

  rank(span) {
    return this.laneRank[this.lane[span]];
  }

  /** When its work began. Until its last member arrives, a folded collective only waits. */
  began(span) {
    return this.start[span] + this.early[span] / PS_PER_US;
  }

  /** The ranks whose memory a move reads and writes. */
  ends(span) {
    return this.reads[this.kind[span]] ? [this.peer[span], this.rank(span)] : [this.rank(span), this.peer[span]];
  }

  /** The first span of a lane that reaches into a stretch of time, and the first after those that do. */
  within(lane, from, to) {
    const first = bisect(this.laneFirst[lane], this.laneFirst[lane + 1], (span) => this.end[span] >= from);
    return [first, bisect(first, this.laneFirst[lane + 1], (span) => this.start[span] > to)];
  }

  /** The span before or after this one in its lane, or at the same time in the lane above or below. */
  neighbour(span, { along = 0, lane = this.lane[span] }) {
    const wanted = along ? span + along : this.within(lane, (this.start[span] + this.end[span]) / 2, Infinity)[0];
    return Math.min(Math.max(wanted, this.laneFirst[lane]), this.laneFirst[lane + 1] - 1);
  }

  /** A word or two, to write on the span's bar. */
  name(span) {
    const [kind, label] = [this.kinds[this.kind[span]], this.labels[this.label[span]]];
    if (kind === "folded" && !this.stuck[span]) return label;
    const remote = this.src[span] >= 0 && this.peer[span] !== this.rank(span);
    const words = remote ? `${kind} ${this.reads[this.kind[span]] ? "←" : "→"} ${this.peer[span]}` : kind;
    return [words, label, this.stuck[span] ? `(${this.remarks[this.remark[span]]})` : ""].join(" ").trim();
  }

  operand(rank, buffer, offset, size) {
    const [name, itemBytes] = this.buffers[buffer];
    return `rank ${rank}'s ${name}[${Math.floor(offset / itemBytes)}:${Math.ceil((offset + size) / itemBytes)}]`;
  }

  what(span) {
    const [src, dst] = this.ends(span);
    const [size, label, group] = [this.size[span], this.labels[this.label[span]], GROUPS[this.group[span]]];
    if (this.dst[span] >= 0) {
      const from = this.src[span] < 0 ? "" : ` from ${this.operand(src, this.src[span], this.srcOffset[span], size)}`;
      return `${formatSize(size)}${from} to ${this.operand(dst, this.dst[span], this.dstOffset[span], size)}`;
    }
    if (group === "folded") {
      const wait = this.early[span] ? `first waits ${formatUs(this.early[span] / PS_PER_US)} for its last member and ` : "";
      return `${label}, which ${wait}sends ${formatSize(size)}`;
    }
    if (group === "record") return `${label} on rank ${dst}`;
    return group === "wait" && dst >= 0 ? `${label}, released by rank ${dst}` : (label ?? "");
  }

  when(span) {
    const [start, end] = [this.start[span], this.end[span]];
    if (!this.timed) return `step ${start}`;
    return `from ${formatUs(start, 7)}${this.stuck[span] ? "" : ` for ${formatUs(this.length[span] / PS_PER_US)}`}`;
  }

  /** Plain text: the kind, what it works on, where and when it ran, and its place in the source with the line. */
  describe(span) {
    const remark = this.remark[span] < 0 ? "" : ` (${this.remarks[this.remark[span]]})`;
    const where = `rank ${this.rank(span)}, ${this.lanes[this.lane[span]]}, task ${this.index[span]}`;
    const kind = this.kinds[this.kind[span]];
    return [kind + remark, this.what(span), `${where}, ${this.when(span)}`, ...this.sites[this.site[span]]];
  }
}
