// The files that were dropped. Each is taken for what its content shows, and is sent as the bytes that it is.
const NO_COLLECTIVE = "none";
const ROLES = { target: "Target", topology: "Topology", counts: "Counts", dump: "Flight recorder" };
const CHAKRA_FILE = /\.et(\.gz)?$/i;
const ARCHIVE = /\.(zip|tar|tgz|tar\.gz)$/i;
const MOST_SNIFFED_BYTES = 2 ** 24;

/**
 * The inputs. Each has a `role`, a `name`, and its files as `sources`; one that came with the address has none.
 * A Chakra trace is a `folder`. An HCCL log has a `collective`, which is empty until it is given.
 */
let inputs = [];
const inputsOf = (role) => inputs.filter((input) => input.role === role);

function readWith(method, blob, failure) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(failure));
    reader[method](blob);
  });
}

/** Files are read for each job anew, so that no verdict is for an older version than the one on disk. */
async function sendable({ role, name, sources, folder }) {
  if (!sources) throw new Error(`This page does not have ${name} any more. Drop it again, or remove it.`);
  const files = await Promise.all(sources.map(async (file) => {
    const url = await readWith("readAsDataURL", file, `${file.name} has changed or moved. Drop it again.`);
    return { name: file.name, base64: url.match(/;base64,(.*)/)?.[1] ?? "" };
  }));
  if (role === "dump") return files;
  return folder ? { name, files } : files[0];
}

/** The start of a gzipped file, or as much of it as can be unpacked. The service says what is wrong with the rest. */
async function gunzipped(file) {
  const reader = file.stream().pipeThrough(new DecompressionStream("gzip")).getReader(), pieces = [];
  for (let size = 0; size < MOST_SNIFFED_BYTES; size += pieces.at(-1).length) {
    const { value } = await reader.read().catch(() => ({}));
    if (!value) break;
    pieces.push(value);
  }
  return new Blob(pieces);
}

function roleOf(name, text, firstByte) {
  const isJson = /^\s*(\{|\[\s*[[{\d]|\/[/*])/.test(text);
  if (firstByte === 0x80 || (isJson && /"pg_config"/.test(text)) || (!text && /\d(\.json)?$/.test(name))) return "dump";
  if (/rankIdx?:/.test(text) || /^\s*</.test(text)) return "target";
  if (/\.toml$/i.test(name) || /^\s*\[\[(levels|links)\]\]|GPU0\s.*\n.*GPU0/m.test(text)) return "topology";
  if (isJson && /"(server|rank|group)_list"/.test(text)) return "topology";
  if (isJson) return /"(format_version|format|gpus)"/.test(text) ? "target" : "counts";
  return /\.[ct]sv$/i.test(name) || /^[\d\s,;]+$/.test(text) ? "counts" : "target";
}

async function inputOf(file) {
  const input = { role: "target", name: file.name, sources: [file] }, name = file.name.replace(/\.gz$/i, "");
  if (CHAKRA_FILE.test(file.name) || ARCHIVE.test(file.name)) return input;
  const content = name === file.name ? file : await gunzipped(file);
  const text = await readWith("readAsText", content, `${file.name} cannot be read. For a folder, use “Choose a folder”.`);
  input.role = roleOf(name, text, new Uint8Array(await content.slice(0, 1).arrayBuffer())[0]);
  if (input.role === "target" && /rankIdx?:/.test(text) && !/^\s*[<{]/.test(text)) input.collective = "";
  return input;
}

/** All dumps are one input. So are the files of a Chakra trace, with the JSON beside them that names its groups. */
function bundled(found) {
  const sourcesOf = (parts) => parts.flatMap((part) => part.sources);
  const dumps = found.filter(({ role }) => role === "dump"), stray = found.find(({ role }) => role !== "dump");
  if (dumps.length && stray) throw new Error(`${stray.name} is not a flight-recorder dump. Drop the dumps on their own.`);
  if (dumps.length) return [{ role: "dump", name: counted(dumps.length, "dump"), sources: sourcesOf(dumps) }];
  const first = found.find(({ name }) => CHAKRA_FILE.test(name));
  if (!first) return found;
  const parts = found.filter(({ role, name }) => CHAKRA_FILE.test(name) || (role === "counts" && /\.json(\.gz)?$/i.test(name)));
  const name = first.name.replace(/\d+(?=\.et(\.gz)?$)/i, "*");
  return [{ role: "target", name, sources: sourcesOf(parts), folder: true }, ...found.filter((input) => !parts.includes(input))];
}

function refuseIfTooLarge(name, files) {
  const mostBytes = Math.floor(service.limits.max_body * 0.75); // they travel as base64
  if (files.reduce((sum, file) => sum + file.size, 0) > mostBytes) {
    throw new Error(`${name} is over the limit of ${mostBytes.toLocaleString("en")} bytes.`);
  }
}

/** New files replace the old ones of their role. Targets and dumps replace each other too. Returns their roles. */
async function addFiles(dropped) {
  for (const file of dropped) refuseIfTooLarge(file.name, [file]);
  const byName = dropped.toSorted((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  const added = bundled(await Promise.all(byName.map(inputOf))), roles = new Set(added.map((input) => input.role));
  for (const { name, sources } of added) refuseIfTooLarge(`The sum of ${name}`, sources);
  for (const role of ["topology", "counts"]) {
    const names = added.filter((input) => input.role === role).map((input) => input.name);
    if (names.length > 1) throw new Error(`${names.join(" and ")} each give the ${role}. Drop one of them.`);
  }
  const isWork = (role) => role === "target" || role === "dump";
  const replaced = (role) => roles.has(role) || (isWork(role) && [...roles].some(isWork));
  inputs = [...inputs.filter((input) => !replaced(input.role)), ...added];
  return roles;
}

/** What was dropped, with each folder's own files in its place. It must be called while the drop is handled. */
async function filesOfDrop({ items, files }) {
  const entries = [...items].filter(({ kind }) => kind === "file").map((item) => item.webkitGetAsEntry());
  const found = await Promise.all([...files].map((file, place) => (entries[place]?.isDirectory ? filesIn(entries[place]) : file)));
  return found.flat();
}

async function filesIn(folder) {
  const reader = folder.createReader(), entries = [];
  for (let more; (more = await new Promise((...settle) => reader.readEntries(...settle))).length; ) entries.push(...more);
  const shown = entries.filter((entry) => entry.isFile && !entry.name.startsWith("."));
  if (!shown.length) throw new Error(`The folder ${folder.name} has no files of its own.`);
  return Promise.all(shown.map((entry) => new Promise((...settle) => entry.file(...settle))));
}

function inputRow(input, onRemove) {
  const row = make("div", { className: "row file" });
  row.append(make("span", { textContent: `${ROLES[input.role]}: ${input.name}` }));
  if (!input.sources) row.append(make("small", { textContent: "For another job, drop it again." }));
  if (input.collective !== undefined) {
    const field = make("input", { name: "collective", value: input.collective, placeholder: "such as all_reduce" });
    field.setAttribute("list", "collectives");
    field.oninput = () => { input.collective = field.value.trim(); };
    row.appendChild(make("label", { textContent: "Collective" })).append(field);
  }
  const remove = row.appendChild(make("button", { type: "button", textContent: "Remove" }));
  remove.onclick = () => {
    inputs = inputs.filter((each) => each !== input);
    onRemove();
  };
  return row;
}

function showInputs(onRemove) {
  $("files").replaceChildren(...inputs.map((input) => inputRow(input, onRemove)));
}
