import { values } from "./example.js";

postMessage(values);
