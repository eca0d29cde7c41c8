// Asks the script that `draw --watch` keeps beside the page whether anything has changed, and whether it still runs.
const [OFTEN, SELDOM] = [250, 2000];
let lastBeat = { count: null, time: Date.now() };

function report({ version, errors, beats }) {
  if (version !== live.version) location.reload();
  if (byId("errors").textContent !== errors) byId("errors").textContent = errors;
  // A watcher that was killed leaves its script behind, but no longer counts its beats.
  if (beats !== lastBeat.count) lastBeat = { count: beats, time: Date.now() };
  byId("stopped").hidden = Date.now() - lastBeat.time < live.patience;
}

function ask() {
  const script = document.createElement("script");
  const askAgain = (delay) => {
    script.remove();
    setTimeout(ask, delay);
  };
  script.src = `${live.status}?${Date.now()}`;
  script.onload = () => askAgain(OFTEN);
  script.onerror = () => {
    byId("stopped").hidden = false;
    askAgain(SELDOM);
  };
  document.head.append(script);
}

ask();
