function showSentence() {
  const sentence = data.sentences[byId("sentence").selectedIndex];
  const checkpoint = Number(byId("checkpoint").value);
  const step = data.steps[checkpoint];
  byId("step").textContent = `step ${step}${step === data.best ? " (best)" : ""}`;
  for (const id of ["map", "source", "target", "nbest"]) byId(id).replaceChildren();
  const lines = { source: byId("source"), target: byId("target") };
  const shift = Number(byId("alignment").value === "read");
  heatMap(byId("map"), sentence, sentence.frames[checkpoint], shift, lines);
  for (const hypothesis of sentence.nbest) {
    const row = add(byId("nbest"), "tr");
    add(row, "td", hypothesis.text).dir = "auto";
    add(row, "td", hypothesis.score);
    add(row, "td", hypothesis.log_prob);
  }
}

if (data.sentences.length) {
  for (const sentence of data.sentences) {
    add(byId("sentence"), "option", `${sentence.line}: ${sentence.source.join(" ")}`);
  }
  for (const id of ["sentence", "checkpoint", "alignment"]) {
    byId(id).addEventListener(id === "checkpoint" ? "input" : "change", showSentence);
  }
  showSentence();
}
