// Requests to the server. Paths are relative, since the page's own path holds the token.

const GONE = "facefront review has stopped. Your edits are saved: start it again to go on.";

/** Fetch a path below api/, and throw the server's message if it refuses. */
export async function request(path, options = {}) {
  const response = await fetch(`api/${path}`, { cache: "no-store", ...options }).catch(() => {
    throw new Error(GONE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Fetch a JSON value. */
export async function get(path) {
  return (await request(path)).json();
}

/** Send a JSON value, and return the JSON answer. */
export async function post(path, body = {}) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/** Fetch a frame with its masks. They come in one response, so they cannot drift apart. */
export async function getFrame(file, number, size, result) {
  const response = await request(`files/${file}/frames/${number}?size=${size}&result=${+result}`);
  const bytes = new Uint8Array(await response.arrayBuffer());
  const end = bytes.indexOf(10); // a line of JSON, and then a JPEG
  const frame = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  return { ...frame, image: await createImageBitmap(new Blob([bytes.subarray(end + 1)])) };
}
