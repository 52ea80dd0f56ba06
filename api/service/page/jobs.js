// The jobs that are shown. Each follows the service by its id alone, so it survives a reload and a lost network.
const RETRY_MS = 1000;
const WITH_REPORT = ["run", "check", "sweep"];

/** Green is only for a check of every interleaving whose results were held to a claim. */
function verdictOf({ action, result }) {
  if (!result.ok) {
    const blame = result.culprits?.length ? `; at fault: ${result.culprits.map((rank) => `rank ${rank}`).join(", ")}` : "";
    return [counted(result.findings.length, "finding") + blame, "bad"];
  }
  if (action === "check") {
    const held = (result.cases?.length ? result.cases : [result]).every((each) => each.claim || each.compared);
    return held ? ["No findings", "good"] : ["No hang or race; its results were not checked", ""];
  }
  if (action === "synth") return ["Found a schedule, and checked it", "good"];
  if (action === "sweep") {
    const winners = [...new Set(result.winners.map((row) => row.target))];
    const contested = new Set(result.rows.map((row) => row.target)).size > 1;
    return [contested ? `Fastest${winners.length > 1 ? ", each somewhere" : ""}: ${winners.join(", ")}` : "Timed", ""];
  }
  const words = {
    run: "Ran one order with no findings; only a check covers the others",
    stress: "No findings in the runs that were tried; only a check covers every order",
    diagnose: "These dumps show no hang",
  };
  return [words[action] ?? "Done", ""];
}

/** The jobs on the page. */
let cards = [];

/** Of many jobs, a red one could be out of view. */
function showTally() {
  const current = cards.filter((card) => !card.earlier), finished = current.filter((card) => !card.waiting);
  const bad = finished.filter((card) => card.mood === "bad").length;
  const textContent = `${finished.length} of ${current.length} jobs have ended; ${bad} with findings or an error`;
  Object.assign($("tally"), { textContent, className: bad ? "bad" : "", hidden: current.length < 2 });
}

class JobCard {
  /** An `earlier` job is for a state of the form that has since changed. */
  constructor({ title, id = null, earlier = false }) {
    const element = $("job").content.firstElementChild.cloneNode(true);
    Object.assign(this, { title, id, earlier, element, waiting: true, mood: "" });
    this.part(".title").textContent = title;
    this.part(".cancel").onclick = reporting(() => this.cancel());
    this.part(".save-report").onclick = reporting(({ target }) => this.download(target, "report", "report.html"));
    this.part(".save-trace").onclick = reporting(({ target }) => this.download(target, "trace", "trace.json"));
    this.say(id ? "Opening" : "Sending");
    $("jobs").append(this.element);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  say(text, mood = "") {
    this.mood = this.earlier && mood === "good" ? "" : mood;
    const textContent = this.earlier ? `Earlier job: ${text}` : text, status = this.part(".status");
    // A screen reader would repeat a status that is set again.
    if (status.textContent !== textContent) Object.assign(status, { textContent, className: `status ${this.mood}` });
    showTally();
  }

  /** A trace takes as long as its run did. */
  async download(button, product, name) {
    button.disabled = true;
    save(await this.fetched(product).finally(() => { button.disabled = false; }), name);
  }

  async fetched(product) {
    return (await call(`jobs/${this.id}/${product}`)).blob();
  }

  async cancel() {
    if (this.id && this.waiting) await call(`jobs/${this.id}`, { method: "DELETE" });
  }

  remove() {
    URL.revokeObjectURL(this.part("iframe")?.src);
    this.element.remove();
  }

  fail(message) {
    this.waiting = false;
    this.part(".cancel").hidden = this.part("progress").hidden = true;
    this.say(message, "bad");
  }

  async submit(body) {
    const path = WITH_REPORT.includes(body.action) ? "jobs?report" : "jobs";
    try {
      this.id = (await callForJson(path, { method: "POST", body: JSON.stringify(body) })).id;
    } catch (error) {
      this.fail(error.message);
    }
  }

  async follow() {
    for (let wait = 0; this.waiting && this.element.isConnected; wait = 0.5) {
      try {
        await this.show(await callForJson(`jobs/${this.id}?wait=${wait}`));
      } catch (error) {
        if (!(error instanceof Unreachable)) return this.fail(error.message);
        this.say(`${error.message} The job goes on there; trying again.`, "bad");
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  async show(job) {
    this.waiting = ["queued", "running"].includes(job.state);
    this.part(".cancel").hidden = this.part("progress").hidden = !this.waiting;
    if (job.progress) Object.assign(this.part("progress"), { max: job.progress.total, value: job.progress.done });
    if (job.state === "failed") return this.say(`Failed: ${forThePage(job.error)}`, "bad");
    if (job.state !== "done") return this.say(labelOf(job.state) + (job.error ? `: ${job.error}` : ""));
    this.say(...verdictOf(job));
    Object.assign(this.part("pre"), { hidden: false, textContent: job.text });
    this.part(".save-trace").hidden = job.action !== "run";
    this.part(".save-schedule").hidden = job.action !== "synth";
    this.part(".save-schedule").onclick = () =>
      save(new Blob([job.result.text], { type: "application/json" }), `${job.result.collective}.json`);
    if (WITH_REPORT.includes(job.action)) this.offerReport();
  }

  /** Of several jobs, all verdicts must be in view, so each report is fetched only when it is opened. */
  offerReport() {
    const text = this.part("pre"), details = make("details");
    const alone = !this.earlier && cards.every((card) => card === this || card.earlier);
    details.append(make("summary", { textContent: "Report", hidden: alone }));
    text.replaceWith(details);
    const show = () => this.showReport(details, alone).catch((error) => {
      details.append(make("p", { className: "bad", textContent: `There is no report: ${error.message}` }), text);
    });
    details.addEventListener("toggle", show, { once: true });
    details.open = alone;
    this.part(".save-report").hidden = false;
  }

  /** In a new frame each time: a frame that changes its page would leave a step in the browser's history. */
  async showReport(details, alone) {
    const frame = make("iframe", { title: "Report", src: URL.createObjectURL(await this.fetched("report")) });
    frame.sandbox = "allow-scripts allow-downloads";
    details.append(frame);
    if (alone && frame.getBoundingClientRect().top > innerHeight / 2) this.element.scrollIntoView();
  }
}
