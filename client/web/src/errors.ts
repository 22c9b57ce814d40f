/** The errors that the SDK throws. Each message is a plain sentence that names the cause. */

/** An argument or a setting is wrong. */
export class InputError extends Error {
  override name = "InputError";
}

/** The reader's store cannot be read or written, as when it is full. It is left as it was. */
export class StorageError extends Error {
  override name = "StorageError";
}

/** The server could not be reached, or what it sent was damaged. Trying later may work. */
export class NetworkError extends Error {
  override name = "NetworkError";
}

/** One side will not act on a message. The reason never depends on clicks. */
export class RefusalError extends Error {
  override name = "RefusalError";
}

/** There is nothing for this device to do just now. Nothing is wrong. */
export class DismissalError extends RefusalError {
  override name = "DismissalError";
}

/** Returns the message of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}

/** Gives back its class to an error that came from a worker, which keeps only the name. */
export function revived(error: unknown): unknown {
  const kinds = { InputError, NetworkError, RefusalError };
  for (const [name, Kind] of Object.entries(kinds)) {
    if (error instanceof Error && error.name === name) return new Kind(error.message);
  }
  return error;
}

/** A handler for a write that the feed can do without. It lets every other error through. */
export function ignoreStorageError(error: unknown): undefined {
  if (!(error instanceof StorageError)) throw error;
}
