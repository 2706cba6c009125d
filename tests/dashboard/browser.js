// The dashboard in Chromium, on the pool of three that mod.rs has started. With SCREENSHOTS=FOLDER it
// also saves a picture of each view, in light and in dark.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { crc32, deflateSync } from "node:zlib";
import { chromium } from "playwright-core";

const MARKUP = `<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>`;

const sord = (...words) => execFileSync(process.env.SORD, words, { encoding: "utf8" }).trim();
const stateOf = (id) => JSON.parse(sord("show", "--json", id)).state;
const address = sord("ui");
const { origin } = new URL(address);

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(60_000);
page.on("dialog", (dialog) => dialog.accept());
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on(
  "console",
  (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()),
);
page.on(
  "request",
  (request) => new URL(request.url()).origin !== origin && faults.push(request.url()),
);

const visit = (view) => page.goto(`${origin}/#/${view}`);
const card = (title) => page.getByRole("region", { name: title, exact: true });
const press = (name) => page.getByRole("button", { name, exact: true }).click();
const awaitState = (state) => page.locator(`h2 + .badge[data-state=${state}]`).waitFor();

async function screenshot(name) {
  for (const colorScheme of process.env.SCREENSHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({
      path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`,
      fullPage: true,
    });
  }
}

/** Waits until the previewed image has this colour at that part of its height. */
function awaitPixel(down, colour) {
  const has = ([down, colour]) => {
    const image = document.querySelector(".preview :is(img, canvas)");
    const canvas = new OffscreenCanvas(100, 100).getContext("2d");
    if (image) canvas.drawImage(image, 0, 0, 100, 100);
    return image && canvas.getImageData(50, down * 100, 1, 1).data.join() === colour.join();
  };
  return page.waitForFunction(has, [down, colour], { polling: 200 });
}

function redPng(side) {
  const word = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (kind, data) => {
    const body = Buffer.concat([Buffer.from(kind), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  const rows = Buffer.from(`00${"ff0000".repeat(side)}`.repeat(side), "hex");
  return Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    chunk("IHDR", Buffer.concat([word(side), word(side), Buffer.from([8, 2, 0, 0, 0])])),
    chunk("IDAT", deflateSync(rows, { level: 0 })),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}

test("it shows nothing without a token, and takes the token out of the address", async () => {
  await page.goto(origin);
  await page.getByLabel("Token").fill("sordapi1wrong");
  await screenshot("sign-in");
  await press("Sign in");
  await page.getByRole("alert").getByText("unknown here").waitFor();
  await page.goto(address);
  await page.getByText("3 of 3").waitFor();
  assert.equal(page.url(), `${origin}/#/pool`);
  assert.deepEqual(await page.context().cookies(), []);
});

test("the form shows live bids and reasons, and submits to the chosen bidder", async () => {
  await visit("submit");
  await page.getByLabel("Command").fill("echo on $SORD_NODE");
  await page.getByLabel("Deadline in", { exact: true }).fill("30");
  await page.getByLabel("Expected run time", { exact: true }).fill("0.1");
  await page.getByLabel("Requirements").fill("memory>=lots");
  await card("Bids").getByRole("alert").getByText("lots").waitFor();
  await page.getByLabel("Requirements").fill("site=oslo");
  await card("Bids")
    .getByRole("row", { name: /lab-2.*oslo/ })
    .waitFor();
  await card("Bids")
    .getByRole("row", { name: /lab-3.*%.*declared/ })
    .waitFor();
  await screenshot("submit");
  await press("Take the bid of lab-3");
  await awaitState("succeeded");
  await page.getByLabel("Standard output").getByText("on lab-3").waitFor();
});

test("a running job shows in its node's plan, with live output and half of an image", async () => {
  writeFileSync("whole", redPng(200));
  const script = `echo first; sleep 0.1; head -c 60000 whole > render.png
    printf 'P6 1 2 255\\n\\0\\377\\0' > rows.ppm; while sleep 0.5; do date +tick-%s%N >&2; done`;
  const terms = "--name render --require node=lab-2 --runtime 2m --deadline 1h --input whole";
  const id = sord("submit", ...terms.split(" "), "--", "sh", "-c", script);
  await visit("pool");
  await page.locator(".map [data-index='1'] circle").click();
  await page.getByText("with 2 neighbours").waitFor();
  assert.equal(await page.getByRole("article").count(), 1);
  await page.getByLabel("Plan of lab-2").locator("a[data-state=promise][href] text").click();

  await page.getByLabel("Standard output").getByText("first").waitFor();
  const errors = page.getByLabel("Standard error");
  await errors.getByText("tick").waitFor();
  const ticks = (await errors.textContent()).split("tick").length;
  await errors.getByText(new RegExp(`(tick-\\d+\\s+){${ticks}}`)).waitFor();
  await awaitPixel(0.2, [255, 0, 0, 255]);
  await awaitPixel(0.8, [0, 0, 0, 0]);
  await screenshot("job");
  await press("rows.ppm");
  await awaitPixel(0.1, [0, 255, 0, 255]);

  await press("Cancel");
  await awaitState("cancelled");
  assert.equal(stateOf(id), "cancelled");
});

test("a job's name, output and files are never markup", async () => {
  const script = `echo "$0" | tee page.html '<img src=x onerror=hacked=1>.svg' fake.png`;
  const id = sord("submit", "--name", MARKUP, "--", "sh", "-c", script, MARKUP);
  await visit("jobs");
  await card("Jobs").getByText(MARKUP).waitFor();
  await screenshot("jobs");
  await page.getByRole("link", { name: id }).click();
  await awaitState("succeeded");
  await page.getByLabel("Standard output").getByText(MARKUP).waitFor();
  await card("Files").getByText("cannot be shown as an image").waitFor();
  for (const name of ["page.html", "<img src=x onerror=hacked=1>.svg"]) {
    await press(name);
    await card("Files").locator("p", { hasText: name }).waitFor();
    await card("Files").locator("pre").getByText(MARKUP).waitFor();
  }
  const [download] = await Promise.all([page.waitForEvent("download"), press("Save page.html")]);
  assert.equal(readFileSync(await download.path(), "utf8"), `${MARKUP}\n`);
  assert.deepEqual(await page.evaluate(() => [window.hacked, document.images.length]), [
    undefined,
    0,
  ]);
});

test("of a long log, the end is shown", async () => {
  await visit(`jobs/${sord("submit", "--", "seq", "3000000")}`);
  await awaitState("succeeded");
  const output = page.getByLabel("Standard output");
  await output.getByText("2999999\n3000000").waitFor();
  await card("Output").getByText("the end of 21.8 MiB").waitFor();
  assert.equal((await output.textContent()).length, 200_000);
});

test("a workflow is drawn, and its failed task is read and resumed", async () => {
  const task = (name, command, after) =>
    `[tasks.${name}]\ncommand = ["sh", "-c", "${command}"]\nafter = ${JSON.stringify(after)}\n`;
  const tasks = [
    task("join", "true", ["left", "right"]),
    task("left", "true", ["split"]),
    task("right", "echo try $(date +%s%N); exit 3", ["split"]),
    task("split", "true", []),
  ];
  writeFileSync("diamond.toml", tasks.join(""));
  await visit(`jobs/${sord("submit", "diamond.toml")}`);
  await awaitState("failed");
  const graph = page.getByLabel("Graph of the workflow");
  await graph.locator("a[data-state=failed]").click();
  await page.getByRole("heading", { name: "› right" }).waitFor();
  const output = page.getByLabel("Standard output").getByText("try");
  const first = await output.textContent();
  await graph.locator("[aria-current]").waitFor();
  assert.equal(await graph.locator("path").count(), 4);
  const across = async (name) => (await graph.locator("a", { hasText: name }).boundingBox()).x;
  assert.ok(
    (await across("split")) < (await across("left")) &&
      (await across("left")) < (await across("join")),
  );
  await screenshot("workflow");
  await press("Resume");
  await output.filter({ hasNotText: first }).waitFor();
});

test("confidence, usage and alerts are shown", async () => {
  await visit("confidence");
  await page.locator(".chart .point circle").first().waitFor();
  await card("Stated against achieved").getByRole("cell", { name: "100%" }).first().waitFor();
  await screenshot("confidence");
  await visit("usage");
  await page.getByLabel("Sum by").selectOption("node");
  await card("Usage")
    .getByRole("row", { name: /lab-3.*1 of 1/ })
    .waitFor();
  await screenshot("usage");

  writeFileSync("swap.sh", "sleep 1; echo >> swap.sh; sleep 600");
  const id = sord("submit", "--", "sh", "swap.sh");
  await visit("alerts");
  await card("Alerts")
    .getByRole("row", { name: new RegExp(`swapped binary.*${id}`) })
    .waitFor();
  await screenshot("alerts");
});

test("another site can neither call the agent nor frame the dashboard", async () => {
  const site = createServer((_, response) => response.end("<!doctype html>")).listen(
    0,
    "127.0.0.1",
  );
  await once(site, "listening");
  after(() => site.close().closeAllConnections());
  const before = sord("jobs", "--json").split("submitted_at").length;
  const [other] = await Promise.all([
    page.waitForEvent("popup"),
    page.evaluate((url) => void open(url), `http://127.0.0.1:${site.address().port}/`),
  ]);
  await other.waitForLoadState();
  const readable = await other.evaluate(async (origin) => {
    const request = { method: "POST", body: '{"command": ["true"]}', credentials: "include" };
    await fetch(`${origin}/v1/jobs`, { ...request, mode: "no-cors" });
    const frame = Object.assign(document.createElement("iframe"), { src: origin });
    await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
    return fetch(`${origin}/metrics`).then(
      () => true,
      () => false,
    );
  }, origin);
  assert.equal(readable, false);
  assert.equal(await other.frames()[1].getByLabel("Token").count(), 0);
  assert.notEqual(other.frames()[1].url(), `${origin}/`);
  assert.equal(sord("jobs", "--json").split("submitted_at").length, before);
  await other.close();
});

test("a thousand nodes stay apart on the map, and only a page of them is asked for plans", async () => {
  const [, like] = JSON.parse(sord("nodes", "--json"));
  const nodes = Array.from({ length: 1000 }, (_, index) => ({
    ...like,
    node: `node-${String(index).padStart(3, "0")}`,
    node_id: String(index).padStart(8, "x"),
    labels: { site: `site-${index % 5}` },
    state: index % 5 === 3 && index < 200 ? "unreachable" : index % 5 < 2 ? "busy" : "idle",
  }));
  const links = nodes.flatMap((_, from) =>
    [5, 85, 335, 7, 113].map((step) => ({
      from,
      to: (from * (step % 5 ? 3 : 11) + step) % 1000,
      near: step % 5 === 0,
    })),
  );
  const asked = new Set();
  await page.route("**/v1/overlay?", (route) => route.fulfill({ json: { nodes, links } }));
  await page.route("**/plan?", (route) => {
    asked.add(route.request().url());
    route.continue({ url: `${origin}/v1/nodes/${like.node_id}/plan` });
  });
  await visit("pool");
  await page.getByText("1–8 of 1,000").waitFor();
  const boxes = await page
    .locator(".map circle")
    .evaluateAll((dots) => dots.map((dot) => dot.getBoundingClientRect().toJSON()));
  const overlaps = (a, b) => a !== b && Math.hypot(a.x - b.x, a.y - b.y) < a.width * 0.9;
  assert.equal(boxes.filter((a) => a.width > 8 && !boxes.some((b) => overlaps(a, b))).length, 1000);
  await page.locator(".map [data-index='500'] circle").hover();
  await page.getByText("node-500 is busy").waitFor();
  await screenshot("thousand");
  await page.getByLabel("Name, state or label").fill("node-77 site-2");
  await page.getByRole("article", { name: "node-777" }).waitFor();
  assert.equal(await page.getByRole("article").count(), 2);
  assert.ok(asked.size <= 24, `${asked.size} were asked`);
});

test("its colours follow the system, and all can be read", async () => {
  const backgrounds = [];
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const [background, ...inks] = await page.evaluate(() =>
      ["card", "text", "quiet", "blue", "green", "amber", "red", "violet"].map((name) => {
        document.body.style.color = `var(--${name})`;
        const [red, green, blue] = getComputedStyle(document.body)
          .color.match(/\d+/g)
          .map((it) => (it / 255) ** 2.2);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
      }),
    );
    assert.ok(inks.every((ink) => Math.max(ink / background, background / ink) > 4.5));
    backgrounds.push(background);
  }
  assert.ok(backgrounds[0] > 0.9 && backgrounds[1] < 0.1);
});

test("nothing failed, and nothing was loaded from elsewhere", () => assert.deepEqual(faults, []));
