/** fednews-web: a personalised news feed that keeps a reader's clicks on their own device. */

export type { Article, ArticleOrId, Reason, ReasonKind, Recommendation } from "./article.js";
export { explain } from "./article.js";
export { type Change, ChangeEvent } from "./changes.js";
export { type Click, Client, type RecommendOptions, type StartOptions } from "./client.js";
export { InputError, NetworkError, RefusalError, StorageError } from "./errors.js";
export type { Block, Blocked } from "./feed/blocks.js";
export type { Spending } from "./ledger/spending.js";
export type { MessageKind, TrafficTotal } from "./network/traffic.js";
export {
  fetchTransport,
  type Transport,
  type TransportRequest,
  type TransportResponse,
} from "./network/transport.js";
export type { ClientOptions } from "./options.js";
export { VisibleList } from "./page/visible-list.js";
export type { Policy } from "./policy.js";
export type { Storage } from "./store/storage.js";
export type { Outcome } from "./uploads/outcome.js";
