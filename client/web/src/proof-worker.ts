/** The worker that makes proofs. It is apart, so that no work on clicks can delay an upload. */

import { serve } from "#platform";
import { makeUpload } from "./uploads/upload.js";

const prover = { makeUpload };
export type Prover = typeof prover;

serve(prover);
