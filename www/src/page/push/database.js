/**
 * Makes one request of a database that has one store, at version 1.
 * @param {string} database
 * @param {string} store
 * @param {(store: IDBObjectStore) => IDBRequest} makeRequest
 * @param {IDBObjectStoreParameters} [parameters] For creating the store.
 * @returns {Promise<any>}
 */
export function transact(database, store, makeRequest, parameters) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(database, 1);
    opening.addEventListener("upgradeneeded", () => opening.result.createObjectStore(store, parameters));
    opening.addEventListener("error", () => reject(opening.error));
    opening.addEventListener("success", () => {
      const transaction = opening.result.transaction(store, "readwrite");
      const request = makeRequest(transaction.objectStore(store));
      transaction.addEventListener("complete", () => resolve(request.result));
      transaction.addEventListener("abort", () => reject(transaction.error));
      opening.result.close();
    });
  });
}
