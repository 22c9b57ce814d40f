/** The lasting totals of what has left the device. */

/** The kinds of message that a device sends. The last two are uploads. */
export type MessageKind = "notice" | "files" | "enrolment" | "training" | "trending";

/** One request that was answered. Sizes are in bytes, without HTTP's headers. */
export interface Transfer {
  kind: MessageKind;
  sent: number;
  received: number;
}

/** All messages of one kind that have left the device, and the answers to them. */
export interface TrafficTotal extends Transfer {
  /** The kind, in English. */
  what: string;
  messages: number;
  last: Date;
}

const DESCRIPTIONS: Record<MessageKind, string> = {
  notice: "request for the notice",
  files: "request for public files",
  enrolment: "token and public key",
  training: "shares of a vector for training",
  trending: "shares of a vector for trending",
};

/** Adds a transfer to the total of its kind. */
export function addTransfer(totals: TrafficTotal[], { kind, sent, received }: Transfer): void {
  const last = new Date();
  const total = totals.find((each) => each.kind === kind);
  if (!total) {
    totals.push({ kind, what: DESCRIPTIONS[kind], messages: 1, sent, received, last });
    return;
  }
  total.messages += 1;
  total.sent += sent;
  total.received += received;
  total.last = last;
}
