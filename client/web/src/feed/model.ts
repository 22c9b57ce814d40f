/** The server's model, as a device runs it: weights, two graphs, and inputs of a fixed shape. */

import { Tensor } from "onnxruntime-web/wasm";
import { toHex } from "../bytes.js";
import { RefusalError } from "../errors.js";
import { ModelSchema } from "../generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../network/messages.js";
import { contentOf, type Edition } from "./edition.js";
import type { InputShape } from "./examples.js";
import { checkedGraph } from "./graph-checks.js";
import { ageAt, UNKNOWN_AGE } from "./ranking.js";
import { Session } from "./runtime.js";
import type { ArticleVector } from "./vectors.js";

const MAX_SLOTS = 100_000; // articles in one run of a graph
const NO_CATEGORY = -1; // marks an empty slot

type Dated = ArticleVector & { published: number };

/** What goes in one slot of a graph's inputs. An article with no vector leaves its slot empty. */
export type Slot = Dated | undefined;

/** One impression, as the graphs take it. */
export interface Row {
  history: Slot[];
  candidates: Slot[];
  clicked: boolean[];
  shownAt: number;
}

/** Two checked graphs. They change far more seldom than weights, so models share them. */
class Graphs {
  readonly names: string;
  sessions: { score: Session; update: Session } | undefined;
  readonly #score: Uint8Array;
  readonly #update: Uint8Array;
  #loading: Promise<void> | undefined;

  constructor(names: string, score: Uint8Array, update: Uint8Array) {
    this.names = names;
    this.#score = checkedGraph(score);
    this.#update = checkedGraph(update);
  }

  load(): Promise<void> {
    this.#loading ??= this.#load().catch((error) => {
      this.#loading = undefined;
      throw error;
    });
    return this.#loading;
  }

  async release(): Promise<void> {
    await this.#loading?.catch(() => undefined);
    await this.sessions?.score.release();
    await this.sessions?.update.release();
  }

  async #load(): Promise<void> {
    const score = await Session.load(this.#score);
    try {
      this.sessions = { score, update: await Session.load(this.#update) };
    } catch (error) {
      await score.release();
      throw error;
    }
  }
}

/** A published model's weights, with the graphs that score articles and make an update. */
export class Model {
  readonly number: number;
  readonly shape: InputShape;
  readonly #block: number; // the candidates that the score graph takes at once
  readonly #dim: number;
  readonly #weights: Float32Array;
  readonly #graphs: Graphs;
  readonly #general = new WeakMap<Dated, { age: number; score: number }>();

  /** Reads an edition's model, or refuses it. Nothing can be run before `load`. */
  constructor(edition: Edition, dim: number, last?: Model) {
    const message = parse(ModelSchema, contentOf(edition, edition.names.model));
    const { history, impressions, candidates, block, weights, scoreGraph, updateGraph } = message;
    const slots = Math.max(impressions * (history + candidates), block);
    const isEmpty = !(history && impressions && block) || candidates < 2;
    if (isEmpty || slots > MAX_SLOTS || weights.length % 4) {
      throw new RefusalError("the model's inputs or weights have a shape that is not allowed");
    }
    this.number = message.number;
    this.shape = { history, impressions, candidates };
    this.#block = block;
    this.#dim = dim;
    this.#weights = new Float32Array(new Uint8Array(weights).buffer);
    const names = [scoreGraph, updateGraph].map(toHex).join();
    this.#graphs =
      last && last.#graphs.names === names
        ? last.#graphs
        : new Graphs(names, contentOf(edition, scoreGraph), contentOf(edition, updateGraph));
  }

  /** Whether the graphs can be run. */
  get isLoaded(): boolean {
    return this.#graphs.sessions !== undefined;
  }

  /** Gets the graphs ready to run, with the runtime if this is the first. */
  load(): Promise<void> {
    return this.#graphs.load();
  }

  /** Frees what the next model does not share. */
  async makeWayFor(next: Model): Promise<void> {
    if (next.#graphs !== this.#graphs) await this.#graphs.release();
  }

  /** Scores candidates, at the ages that they had at the moment `shownAt`. */
  async scores(history: Slot[], candidates: Slot[], shownAt: number): Promise<Float32Array> {
    const block = this.#block;
    const scores = new Float32Array(candidates.length + block);
    for (let first = 0; first < candidates.length; first += block) {
      const row = { history, candidates: candidates.slice(first, first + block), shownAt };
      const inputs = this.#inputs([{ ...row, clicked: [] }], 1, block);
      scores.set(await this.#sessions().score.run(inputs, block), first);
    }
    return scores.subarray(0, candidates.length);
  }

  /** Scores candidates for a reader with no history. A score is kept until its age changes. */
  async generalScores(candidates: Dated[], shownAt: number): Promise<number[]> {
    const ageOf = ({ published }: Dated) => ageAt(shownAt, published);
    const missing = candidates.filter((each) => this.#general.get(each)?.age !== ageOf(each));
    const scores = await this.scores([], missing, shownAt);
    for (const [place, each] of missing.entries()) {
      this.#general.set(each, { age: ageOf(each), score: scores[place] });
    }
    return candidates.map((each) => this.#general.get(each)?.score ?? 0);
  }

  /** Returns the vector that a round clips and sums. */
  async update(rows: Row[], length: number): Promise<Float32Array> {
    // The guarantee compares with zeros for no data, and the server's graph need not give them.
    if (!rows.length) return new Float32Array(length);
    const inputs = this.#inputs(rows, this.shape.impressions, this.shape.candidates);
    return this.#sessions().update.run(inputs, length);
  }

  #sessions(): { score: Session; update: Session } {
    if (!this.#graphs.sessions) throw new Error("the model is not loaded");
    return this.#graphs.sessions;
  }

  /** Each impression has slots for its history, and then for its candidates. */
  #inputs(rows: Row[], impressions: number, candidates: number): Record<string, Tensor> {
    const width = this.shape.history + candidates;
    const codes = new Int8Array(impressions * width * this.#dim);
    const steps = new Float32Array(impressions * width);
    const appeal = new Float32Array(impressions * width);
    const categories = new Int32Array(impressions * width).fill(NO_CATEGORY);
    const clicked = new Float32Array(impressions * candidates);
    const ages = new Float32Array(impressions * candidates).fill(UNKNOWN_AGE);
    const fill = (slots: Slot[], first: number) => {
      for (const [place, article] of slots.entries()) {
        if (!article) continue;
        codes.set(article.codes, (first + place) * this.#dim);
        steps[first + place] = article.step;
        appeal[first + place] = article.appeal;
        categories[first + place] = article.categoryNumber;
      }
    };
    for (const [number, row] of rows.entries()) {
      fill(row.history, number * width);
      fill(row.candidates, number * width + this.shape.history);
      clicked.set(row.clicked.map(Number), number * candidates);
      const rowAges = row.candidates.map((each) => ageAt(row.shownAt, each?.published ?? 0));
      ages.set(rowAges, number * candidates);
    }
    return {
      weights: new Tensor(this.#weights),
      codes: new Tensor(codes, [impressions, width, this.#dim]),
      steps: new Tensor(steps, [impressions, width]),
      appeal: new Tensor(appeal, [impressions, width]),
      categories: new Tensor(categories, [impressions, width]),
      clicked: new Tensor(clicked, [impressions, candidates]),
      ages: new Tensor(ages, [impressions, candidates]),
    };
  }
}
