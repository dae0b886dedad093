// The panels beside the map. `to` holds what their buttons do.
import { address, byId, fill, make, percent, signed } from "./common.js";
import { AGAINST, FOR } from "./tiles.js";

const note = (...children) => make("p", { className: "note" }, ...children);
const line = (...children) => make("div", { className: "line" }, ...children);
const button = (id, text, onclick, more) => make("button", { id, type: "button", onclick, ...more }, text);
const titled = (concept) => [make("i", { className: "swatch", style: { background: concept.colour } }), concept.title];
const picture = ({ cohort, slide, scan, x, y, size }, alt) =>
  make("img", { src: address("picture", { cohort, slide, scan, x, y, size, px: 224 }), alt });

function tileButtons(id, places, to) {
  return make("div", { className: "tiles" }, places.map((place, n) => {
    const title = place.cosine === undefined ? place.title : `${place.title}, cosine ${place.cosine.toFixed(2)}`;
    return button(`${id}-${n}`, place.scan ? picture(place, title) : place.title, () => to.visit(place), { title });
  }));
}

export function showVerdict(slide) {
  fill(byId("verdict"),
    make("h1", {}, slide.title),
    make("p", {}, make("span", { className: "call" }, slide.call), slide.label && ` Label on record: ${slide.label} `,
      slide.isWrong && make("span", { className: "mark" }, "The model is wrong")),
    note(slide.inWords));
}

export function showConcepts(slide, chosen, to) {
  const reach = Math.max(...slide.concepts.map((each) => Math.abs(each.contribution))) || 1;
  const pull = (concept) => {
    const width = 50 * Math.abs(concept.contribution) / reach, isFor = concept.contribution > 0;
    const style = { left: `${isFor ? 50 : 50 - width}%`, width: `${width}%`, background: isFor ? FOR : AGAINST };
    const bar = [make("span", {}, make("i", { style })), make("b", {}, signed(concept.contribution, slide.places))];
    return button(`contribution-${concept.id}`, bar, () => to.visitStrongest(concept), {
      className: "pull", disabled: !concept.share || !slide.tileSize, title: `Fly to the tiles of ${concept.title} that weigh most`,
    });
  };
  const row = (concept) => make("tr", { className: concept.share ? "" : "absent" },
    make("td", {}, button(`concept-${concept.id}`, titled(concept), () => to.choose(concept.id === chosen ? null : concept.id),
      { ariaPressed: String(concept.id === chosen), title: "Show it alone" })),
    make("td", {}, percent(concept.share)),
    make("td", {}, concept.contribution !== null && pull(concept)));
  const headings = ["Concept", "Tiles", "Contribution"].map((text) => make("th", { className: "note" }, text));
  fill(byId("concepts"), slide.concepts.length && [
    make("table", {}, make("tr", {}, headings), slide.concepts.map(row)),
    note(`Blue: ${slide.sides[0]}. Red: ${slide.sides[1]}. ${slide.sum}`),
  ]);
}

/** `similar` is a promise. */
export function showTile(slide, tiles, n, place, similar, to) {
  byId("tile").hidden = n < 0;
  if (n < 0) return;
  const concept = slide.concepts.find((each) => each.id === tiles.concept[n]), evidence = tiles.evidence[n];
  const found = make("div", {}, note("Looking for similar tiles…"));
  fill(byId("tile"),
    make("div", { className: slide.scan ? "picked" : "" }, slide.scan && picture(place, "The tile"), make("div", {},
      button("close", "×", to.unpick, { ariaLabel: "Close" }),
      make("h2", {}, titled(concept)),
      tiles.hasEvidence && make("p", {}, `Evidence ${signed(evidence, slide.places)} (${slide.sides[+(evidence > 0)]})`),
      make("p", {}, `Attention ${tiles.attention[n].toPrecision(2)} times the mean`),
      note(`x ${place.x}, y ${place.y}`))),
    found);
  similar.then(({ tiles: places, cohort, searched, of }) => fill(found, places.length && [
    make("h3", {}, `Most similar in other slides of ${cohort}`),
    tileButtons("similar", places, to),
    searched < of && note(`From a sample of ${searched.toLocaleString("en")} of its ${of.toLocaleString("en")} tiles.`),
  ]), (error) => fill(found, note(error.message)));
}

export function showConcept(slide, chosen, to) {
  const concept = slide.concepts.find((each) => each.id === chosen), panel = byId("concept");
  panel.hidden = !concept;
  if (!concept) return;
  const kinds = [...new Set(concept.examples.map((each) => each.kind))];
  fill(panel,
    make("h2", {}, titled(concept)),
    Object.entries(concept.marks).map(([mark, why]) => note(make("span", { className: "mark" }, mark), ` ${why}`)),
    ...kinds.map((kind) => [
      make("h3", {}, `${kind} in the atlas`),
      tileButtons(kind.replaceAll(" ", "-"), concept.examples.filter((each) => each.kind === kind), to),
    ]),
    slide.curation && !concept.marks.differs && naming(concept, to),
    slide.curation?.isAtlas && changing(slide, concept, to));
}

function naming(concept, to) {
  const typed = to.typed(concept);
  const field = (tag, key, more) => make(tag, { id: key, value: typed[key], oninput: (e) => { typed[key] = e.target.value; }, ...more });
  const save = (values) => to.act({ act: "name", concepts: [concept.id], ...values });
  return make("form", { onsubmit: (event) => { event.preventDefault(); save(typed); } },
    line(field("input", "name", { type: "text", maxLength: 80, placeholder: "Name", ariaLabel: "Name", autocomplete: "off" })),
    line(field("textarea", "note", { rows: 2, maxLength: 2000, placeholder: "Note", ariaLabel: "Note" })),
    line(make("button", { id: "save" }, "Save the name"), concept.name && button("unname", "Remove it", () => save({}))));
}

function changing(slide, concept, to) {
  const others = slide.concepts.filter((each) => each !== concept), idle = { disabled: slide.isRunning };
  const other = make("select", { id: "other", ariaLabel: "The concept to merge into this one", ...idle },
    new Option("Merge with…", ""), others.map((each) => new Option(each.title, each.id)));
  const merge = () => other.value ? to.act({ act: "merge", concepts: [concept.id, +other.value] }) : other.focus();
  const question = `Leave the tiles of ${concept.title} out of every slide, and train again? The report will say so. You can undo it.`;
  return [
    line(other, button("merge", "Merge", merge, idle)),
    concept.mergedWith.length && line(make("span", {}, `It includes ${concept.mergedWith.map((id) => `C${id}`).join(", ")}.`),
      button("unmerge", "Take apart", () => to.act({ act: "unmerge", concepts: [concept.id] }), idle)),
    line(button("exclude", "Exclude as an artefact…", () => confirm(question) && to.act({ act: "exclude", concepts: [concept.id] }), idle)),
  ];
}

export function showCuration({ curation, isRunning }, to) {
  if (!curation) return fill(byId("curation"));
  const undo = (text, id, action, act) => line(make("span", {}, text), button(id, action, () => to.act(act), { disabled: isRunning }));
  const report = `/reports/${encodeURIComponent(curation.training)}/`;
  return fill(byId("curation"),
    make("a", { href: `${report}concepts.html` }, `The atlas of ${curation.training}`),
    curation.canReview && [" · ", make("a", { href: `${report}review.html` }, "Blinded review")],
    curation.excluded.map(({ id, title, file }) => undo(`Excluded: the former ${title}`, `include-${id}`, "Bring back", { act: "include", concepts: [id], file })),
    curation.reviewers.map((name, n) => undo(`Reviewed by ${name}`, `review-${n}`, "Remove", { act: "remove_review", name })));
}
