// Finds a job by any part of its id, and shows its details and its pulses.

const [input, found, result, table] = ["job", "found", "result", "pulses"].map((id) => document.getElementById(id));
const showButton = document.getElementById("show-job");

function lookUp() {
  const wanted = input.value.trim().toLowerCase();
  const near = wanted ? jobs.filter(({ id }) => id.toLowerCase().includes(wanted)) : [];
  const job =
    near.find(({ id }) => id === input.value) ??
    near.find(({ id }) => id.toLowerCase() === wanted) ??
    (near.length === 1 && near[0]);
  document.getElementById("names").replaceChildren(...near.slice(0, 20).map(({ id }) => new Option(id)));
  result.hidden = !job;
  table.tBodies[0].replaceChildren();
  if (!job) {
    const count = near.length ? `${near.length} jobs have that in their id.` : "No job has that in its id.";
    found.textContent = wanted ? count : "";
    return;
  }
  found.textContent = `Job ${job.id} ${finishOf(job)}.`;
  showDetails(result.querySelector("dl"), detailsOf(job).filter(([name]) => name !== "Job" && name !== "Finish"));
  showButton.hidden = !charts.length || !job.pulses.length;
  showButton.onclick = () => showJob(job);
  for (const pulse of job.pulses) {
    const row = table.tBodies[0].insertRow();
    const cells = [pulse.hosts, siteTime.text(pulse.start), siteTime.text(pulse.end), ...cellsOf(pulse)];
    for (const text of cells) row.insertCell().textContent = text;
  }
}

document.getElementById("lookup").hidden = false;
input.addEventListener("input", lookUp);
for (const link of document.querySelectorAll("a.job")) {
  link.addEventListener("click", () => {
    input.value = link.textContent;
    lookUp();
  });
}
