/** The worker that holds the catalogue and the model, and does all the work on clicks. */

import { serve } from "#platform";
import { Engine } from "./feed/engine.js";

serve(new Engine());
