// Asks the script that `draw --watch` keeps beside the page whether anything has changed.
const [OFTEN, SELDOM] = [250, 2000];

function report({ version, errors }) {
  if (version !== live.version) location.reload();
  const shown = document.getElementById("errors");
  if (shown.textContent !== errors) shown.textContent = errors;
}

function ask() {
  const script = document.createElement("script");
  const again = (delay) => () => {
    script.remove();
    setTimeout(ask, delay);
  };
  Object.assign(script, { src: `${live.status}?${Date.now()}`, onload: again(OFTEN), onerror: again(SELDOM) });
  document.head.append(script);
}

ask();
