/**
 * What a graph from the server may do: arithmetic on tensors whose shapes are fixed.
 *
 * So it cannot branch, loop or read a file, and the memory that it takes does not depend on clicks.
 */

import { toBinary } from "@bufbuild/protobuf";
import { join, toHex } from "../bytes.js";
import { RefusalError } from "../errors.js";
import { type Attribute, type Graph, ModelSchema } from "../generated/onnx_outline_pb.js";
import { parse } from "../network/messages.js";

/** Div and Mod are left out, because whole numbers divided by zero can end a process. */
export const ARITHMETIC = `Abs Add And Cast Clip Concat Equal Erf Exp Gather GatherElements GatherND
  Gemm Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Max Min Mul Neg Not Or Pow
  Reciprocal Relu ScatterElements ScatterND Sigmoid Sign Softmax Sqrt Sub Tanh Transpose
  Where`.split(/\s+/);
/** Their later inputs set the shape of the result, and so must be constants. */
export const RESHAPING = `Expand Pad ReduceMax ReduceMean ReduceSum Reshape Slice Split Squeeze TopK
  Unsqueeze`.split(/\s+/);
const AGES = toHex(join("ages"));

/** Returns an ONNX file as the runtime is to load it, or refuses it. */
export function checkedGraph(file: Uint8Array): Uint8Array {
  const model = parse(ModelSchema, file);
  const { graph } = model;
  if (!graph) throw new RefusalError("the server's graph is empty");
  if (model.functions.length || model.trainingInfo.length || graph.sparseInitializer.length) {
    throw new RefusalError("the server's graph has functions, or other parts that are not allowed");
  }
  if (
    graph.initializer.some((each) => each.externalData.length || each.dataLocation.some(Boolean))
  ) {
    throw new RefusalError("the server's graph refers to external data");
  }
  requireAllowedNodes(graph);
  // The runtime for the web cannot be given an input that has a default, so the default goes.
  if (graph.input.some(({ name }) => toHex(name) === AGES)) {
    graph.initializer = graph.initializer.filter(({ name }) => toHex(name) !== AGES);
  }
  return toBinary(ModelSchema, model);
}

function requireAllowedNodes(graph: Graph): void {
  // Names are bytes, which need not be UTF-8. An input or a node may override an initializer.
  const constants = new Set(graph.initializer.map(({ name }) => toHex(name)));
  const inputs = graph.input.map(({ name }) => name);
  for (const name of [...inputs, ...graph.node.flatMap((node) => node.output)]) {
    constants.delete(toHex(name));
  }
  constants.add(""); // an input that was left out

  for (const node of graph.node) {
    const operator = new TextDecoder("utf-8", { ignoreBOM: true }).decode(node.opType);
    const name = JSON.stringify(operator.slice(0, 40));
    const isReshaping = RESHAPING.includes(operator);
    if (node.domain.length || !(isReshaping || ARITHMETIC.includes(operator))) {
      throw new RefusalError(`the server's graph has the operator ${name}, which is not allowed`);
    }
    if (node.attribute.some(holdsTensorOrGraph)) {
      throw new RefusalError(`the server's graph has a tensor or a graph inside ${name}`);
    }
    if (isReshaping && !node.input.slice(1).every((input) => constants.has(toHex(input)))) {
      throw new RefusalError(`in the server's graph, the shape of ${name} depends on data`);
    }
  }
}

function holdsTensorOrGraph(attribute: Attribute): boolean {
  const { tensor, tensors, graph, graphs, sparseTensor, sparseTensors } = attribute;
  return [tensor, tensors, graph, graphs, sparseTensor, sparseTensors].some((each) => each.length);
}
