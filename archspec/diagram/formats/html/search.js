// Finding layers and blocks by their paths, their titles, and any other words that the page shows for them.
const plain = (text) => text.toLowerCase().replaceAll("×", "x").replaceAll("normalis", "normaliz");
const tokens = (text) => plain(text).split(/[\s.,:;·[\]]+|(?<=[a-z]{2})(?=\d)/).filter(Boolean);
const isNumber = (token) => /^\d+$/.test(token);
const squashed = (words) => words.join("").replaceAll("_", "");

function searchIndex(fact) {
  fact.index ??= {
    path: tokens(fact.path),
    title: tokens(`${fact.title} ${fact.rows.Op ?? ""}`),
    phrases: fact.words.map(tokens),
  };
  return fact.index;
}

// A number belongs to the word before it, so that `stage 1 block 0` is not found in stage 0, block 1.
function searchTerms(query) {
  const terms = [];
  for (const token of query) {
    if (isNumber(token) && terms.length) terms.at(-1).numbers.push(token);
    else terms.push({ word: token, numbers: [] });
  }
  return terms;
}

// How badly a term fits a fact. The ways to fit are listed from the best, and it is -1 if there is none.
function termMisfit({ path, title, phrases }, { word, numbers }) {
  const whole = (token) => token === word;
  const part = (token) => (/^\d/.test(word) ? token === word : token.includes(word));
  const numbersFollow = (words, at) => numbers.every((number, offset) => words[at + 1 + offset] === number);
  const inOrder = (words, fits) => words.some((token, at) => fits(token) && numbersFollow(words, at));
  const hasNumbers = numbers.every((number) => title.includes(number));
  const ways = [
    numbers.length > 0 && inOrder(path, whole),
    hasNumbers && title.some(whole),
    inOrder(path, whole),
    phrases.some((phrase) => inOrder(phrase, whole)),
    hasNumbers && title.some(part),
    inOrder(path, part),
    hasNumbers && /^[a-z]/.test(word) && squashed(title).includes(squashed([word])), // `maxpool` finds `max pool`.
    phrases.some((phrase) => inOrder(phrase, part)),
  ];
  return ways.indexOf(true);
}

function misfit(fact, query) {
  const index = searchIndex(fact);
  if (index.path.join() === query.join()) return fact.key === fact.path ? 0 : 1;
  const misfits = searchTerms(query).map((term) => termMisfit(index, term));
  if (misfits.includes(-1)) return Infinity;
  const isWholeTitle = query.some(isNumber) && tokens(fact.title).join() === query.join();
  return misfits.reduce((sum, each) => sum + each, isWholeTitle ? 2 : 3);
}

// Earlier layers come first, and a block comes before what it holds.
const inNetworkOrder = (a, b) => a.nodes[0] - b.nodes[0] || b.nodes[1] - a.nodes[1];

function findFacts(text) {
  const query = tokens(text);
  if (!query.length) return [];
  return data.facts
    .map((fact) => ({ fact, cost: misfit(fact, query) }))
    .filter(({ cost }) => cost < Infinity)
    .sort((a, b) => a.cost - b.cost || inNetworkOrder(a.fact, b.fact))
    .map(({ fact }) => fact);
}
