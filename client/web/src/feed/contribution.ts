/** The vector that a reader's clicks give to a task, before it is clipped. */

import type { Offer } from "../uploads/task.js";
import { expectedClicks, type Report, trendVector } from "../uploads/trend-codes.js";
import type { Published } from "./choosing.js";
import { type Example, trainingExamples, type Unsent, unsentExamples } from "./examples.js";
import type { Row } from "./model.js";
import type { Reader } from "./reader.js";

/** Returns the reader's vector for a task. With no data, it is zeros. */
export async function contribution(
  published: Published,
  reader: Reader,
  offer: Offer,
  unsent: Unsent,
): Promise<ArrayLike<number>> {
  const { model } = published;
  const { kind, length, subject } = offer.task;
  if (kind === "trending") {
    return trendVector(subject, await trendReports(published, reader, offer, unsent));
  }
  const isKnown = (id: string) => reader.held(id) !== undefined;
  const examples = trainingExamples(reader.impressions, model.shape, isKnown);
  const rows = examples.map((example) => rowOf(example, reader));
  return model.update(rows, length);
}

/** Returns the unsent clicks on articles in circulation, and those that the model expected. */
async function trendReports(
  { catalogue, model }: Published,
  reader: Reader,
  { publishedSince }: Offer,
  unsent: Unsent,
): Promise<Report[]> {
  const isListed = (id: string) => catalogue.byId.has(id);
  const reports: Report[] = [];
  for (const example of unsentExamples(reader.impressions, model.shape, isListed, unsent)) {
    const { history, candidates, clicked, shownAt } = rowOf(example, reader);
    const scores = await model.scores(history, candidates, shownAt);
    const expected = expectedClicks(scores, clicked.filter(Boolean).length);
    const isLone = clicked.every(Boolean);
    for (const [place, id] of example.candidates.entries()) {
      if ((candidates[place]?.published ?? 0) < publishedSince) continue;
      reports.push({ id, clicked: clicked[place], expected: expected[place], isLone });
    }
  }
  return reports;
}

function rowOf(example: Example, reader: Reader): Row {
  const history = example.history.map((id) => reader.held(id));
  const candidates = example.candidates.map((id) => reader.held(id));
  return { ...example, history, candidates };
}
