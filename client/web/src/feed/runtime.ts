/** Running a checked graph with ONNX Runtime's WebAssembly build. */

import { env, InferenceSession, type Tensor } from "onnxruntime-web/wasm";
import { runtimeBinary } from "#platform";
import { messageOf, NetworkError, RefusalError } from "../errors.js";

const LOG_ONLY_FATAL = 4; // an error could quote the reader's data
let download: Promise<void> | undefined;

/** A graph that is ready to run on one thread. */
export class Session {
  readonly #session: InferenceSession;

  private constructor(session: InferenceSession) {
    this.#session = session;
  }

  /** Loads a graph. The first call downloads the runtime, and after a failure so does the next. */
  static async load(graph: Uint8Array): Promise<Session> {
    download ??= downloadRuntime();
    await download;
    const options = {
      logSeverityLevel: LOG_ONLY_FATAL,
      extra: { session: { load_model_format: "ONNX" } },
    } as const;
    try {
      return new Session(await InferenceSession.create(graph, options));
    } catch (error) {
      throw new RefusalError(`the server's graph cannot be loaded: ${messageOf(error)}`);
    }
  }

  /** Returns `length` finite values. A failure may depend on clicks, so it gives zeros. */
  async run(inputs: Record<string, Tensor>, length: number): Promise<Float32Array> {
    const session = this.#session;
    try {
      const wanted = Object.fromEntries(session.inputNames.map((name) => [name, inputs[name]]));
      const outputs = Object.values(
        await session.run(wanted, { logSeverityLevel: LOG_ONLY_FATAL }),
      );
      const values = Float32Array.from(outputs[0].data as Float32Array);
      const isWhole = outputs.length === 1 && values.length === length;
      return isWhole && values.every(Number.isFinite) ? values : new Float32Array(length);
    } catch {
      return new Float32Array(length);
    }
  }

  /** Frees the graph's memory, which no garbage collector sees. */
  release(): Promise<void> {
    return this.#session.release();
  }
}

async function downloadRuntime(): Promise<void> {
  env.logLevel = "fatal";
  env.wasm.numThreads = 1; // more would need a page that is isolated across origins
  try {
    env.wasm.wasmBinary = await runtimeBinary();
  } catch (error) {
    download = undefined;
    throw new NetworkError(`the model's runtime cannot be downloaded: ${messageOf(error)}`);
  }
}
