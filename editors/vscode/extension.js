"use strict";

// Starts `archspec lsp` for the YAML files that are specs, and shows their diagrams in a side panel.
const { execFile } = require("node:child_process");
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const NETWORK_KEYS = ["extends", "layers", "edits", "blocks"];
const SPEC_KEYS = [...NETWORK_KEYS, "input", "params", "defaults", "train", "name", "description", "source", "format"];
const REDRAW_DELAY = 300; // Milliseconds after the last keystroke.

const claimed = new WeakSet(); // Each document is claimed once, so that its user can give it back to YAML.
let server; // The promise of a running client.
let panel;
let drawn = {}; // The spec in the panel, its page, and its errors.
let clicked; // The file that a click in the panel opened. The panel does not switch to that one.
let timer;

// A spec has one of the keys that describe a network, and most of its top-level keys are a spec's.
function isSpec(document) {
  const keys = [...document.getText().matchAll(/^["']?([\w.-]+)["']?\s*:/gm)].map((match) => match[1]);
  const known = keys.filter((key) => SPEC_KEYS.includes(key));
  const isToolSettings = path.basename(document.fileName).startsWith("."); // Linters say `extends` too.
  return !isToolSettings && keys.some((key) => NETWORK_KEYS.includes(key)) && 2 * known.length > keys.length;
}

// A spec gets a language of its own, and the server is sent only documents of that language.
function claim(document) {
  if (document.languageId === "archspec") {
    server ??= startServer();
  } else if (document.languageId === "yaml" && !claimed.has(document) && isSpec(document)) {
    claimed.add(document);
    vscode.languages.setTextDocumentLanguage(document, "archspec");
  }
}

async function candidatePrograms() {
  const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
  const configured = vscode.workspace.getConfiguration("archspec").get("path");
  if (configured) return [configured];
  const python = await vscode.extensions.getExtension("ms-python.python")?.activate();
  const interpreter = python?.environments.getActiveEnvironmentPath().path;
  const environments = folders.flatMap((folder) => [path.join(folder, ".venv"), path.join(folder, "venv")]);
  // The interpreter is in its environment's `bin` or `Scripts`, or with conda on Windows, in the environment itself.
  if (interpreter) environments.unshift(path.resolve(interpreter, "../.."), path.dirname(interpreter));
  const scripts = process.platform === "win32" ? "Scripts" : "bin";
  return [...environments.map((environment) => path.join(environment, scripts, "archspec")), "archspec"];
}

// conda installs an unrelated program of the same name, so each candidate is asked whether it has a server.
function hasServer(program) {
  const cwd = vscode.workspace.workspaceFolders?.[0].uri.fsPath;
  return new Promise((resolve) => execFile(program, ["lsp", "--help"], { cwd }, (error) => resolve(!error)));
}

async function startServer() {
  for (const command of await candidatePrograms()) {
    if (!(await hasServer(command))) continue;
    const documentSelector = ["file", "untitled"].map((scheme) => ({ language: "archspec", scheme }));
    const synchronize = { fileEvents: vscode.workspace.createFileSystemWatcher("**/*.{yaml,yml}") };
    const client = new LanguageClient("archspec", { command, args: ["lsp"] }, { documentSelector, synchronize });
    await client.start();
    return client;
  }
  const hint = "Install it in this Python environment or set archspec.path, and then reload the window.";
  vscode.window.showErrorMessage(`Found no archspec with a language server. ${hint}`);
}

function showDiagram() {
  const document = vscode.window.activeTextEditor?.document;
  if (document?.languageId !== "archspec") return;
  if (!panel) {
    const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
    const options = { enableScripts: true, localResourceRoots: [] };
    panel = vscode.window.createWebviewPanel("archspec.diagram", "Diagram", beside, options);
    panel.onDidDispose(() => (panel = undefined));
    panel.webview.onDidReceiveMessage((message) => (message.reveal ? goTo(message.reveal) : catchUp()));
  }
  panel.reveal(undefined, true);
  draw(document);
}

async function draw(document) {
  if (drawn.document !== document || !panel.webview.html) drawn = { document };
  const request = (drawn.request = Symbol());
  const answer = await (await server)?.sendRequest("archspec/diagram", { uri: document.uri.toString() });
  if (!panel || !answer || drawn.request !== request) return;
  panel.title = `Diagram of ${path.basename(document.fileName)}`;
  // While the spec has errors, its last good diagram stays beneath the first. The editor underlines them all.
  drawn.errors = (answer.error ?? "").split("\n")[0].replace(path.dirname(document.fileName) + path.sep, "");
  drawn.html = answer.html ?? drawn.html;
  panel.webview.html = drawn.html ?? `<pre>${drawn.errors.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</pre>`;
  panel.webview.postMessage({ errors: drawn.errors });
}

// A page that has just loaded knows neither the errors nor the cursor.
function catchUp() {
  panel.webview.postMessage({ errors: drawn.errors });
  if (vscode.window.activeTextEditor) sendCursor(vscode.window.activeTextEditor);
}

// A layer may take several lines, so the page also gets the first and last line of the list item round the cursor.
function sendCursor({ document, selection: { active } }) {
  if (!panel || document.languageId !== "archspec") return;
  const lines = document.getText().split("\n");
  const indent = (line) => (line.trim() ? line.search(/\S/) : Infinity);
  let first = active.line;
  for (let least = Infinity; first > 0; first--) {
    if (indent(lines[first]) < least && /^\s*- /.test(lines[first])) break;
    least = Math.min(least, indent(lines[first]));
  }
  const after = lines.findIndex((line, number) => number > first && indent(line) <= indent(lines[first]));
  const item = { first: first + 1, last: after < 0 ? lines.length : after };
  const cursor = { file: document.fileName, line: active.line + 1, column: active.character + 1, item };
  panel.webview.postMessage({ cursor });
}

function goTo({ file, line, column }) {
  const position = new vscode.Position(line - 1, column - 1);
  const beside = vscode.window.visibleTextEditors.find((editor) => editor.document.languageId === "archspec");
  const uri = file === drawn.document.fileName ? drawn.document.uri : vscode.Uri.file(file);
  clicked = uri.toString();
  const selection = new vscode.Range(position, position);
  vscode.window.showTextDocument(uri, { selection, viewColumn: beside?.viewColumn ?? vscode.ViewColumn.One });
}

function onEdit({ document }) {
  claim(document);
  if (!panel || document.languageId !== "archspec") return;
  clearTimeout(timer);
  timer = setTimeout(() => panel && !drawn.document.isClosed && draw(drawn.document), REDRAW_DELAY);
}

function onSwitch(editor) {
  if (!editor || editor.document.uri.toString() === clicked) return;
  clicked = undefined;
  if (panel && editor.document.languageId === "archspec" && editor.document !== drawn.document) draw(editor.document);
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.commands.registerCommand("archspec.showDiagram", showDiagram),
    vscode.workspace.onDidOpenTextDocument(claim),
    vscode.workspace.onDidChangeTextDocument(onEdit),
    vscode.window.onDidChangeActiveTextEditor(onSwitch),
    vscode.window.onDidChangeTextEditorSelection(({ textEditor }) => sendCursor(textEditor)),
  );
  vscode.workspace.textDocuments.forEach(claim);
};

exports.deactivate = async () => (await server)?.stop();
