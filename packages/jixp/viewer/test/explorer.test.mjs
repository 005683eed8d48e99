// Pages written by the real `jixp compile --viz`, in headless Chromium.
// Needs `jixp` on the PATH, and `chromium` there or in CHROMIUM. SCREENSHOTS names a folder to fill.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const folder = mkdtempSync(join(tmpdir(), "jixp-"));
const example = (name) =>
  readFileSync(new URL(`../../../../examples/jixp/${name}/${name}.jixp`, import.meta.url));
let browser;

before(async () => {
  const onPath = process.env.PATH.split(delimiter).map((bin) => join(bin, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "install chromium, or set CHROMIUM to a browser");
  const args = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"];
  browser = await chromium.launch({ executablePath, args });
});

after(async () => {
  await browser?.close();
  rmSync(folder, { recursive: true });
});

/** Compile and open a program. The test fails if the page errs or asks for anything. */
async function open(t, name, source = example(name), options = {}) {
  const file = join(folder, `${name}.jixp`);
  writeFileSync(file, source);
  execFileSync("jixp", ["compile", file, "--viz", "-o", join(folder, "model.py")]);
  const url = pathToFileURL(join(folder, "model.html")).href;
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url() !== url && faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  await page.getByRole("tree").waitFor();
  return page;
}

const show = (page, name) => page.getByRole("tab", { name }).click();
const selected = (page) => page.getByLabel("Selected block").getByRole("heading").innerText();
const background = (page) => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
const brightness = async (page) => Number((await background(page)).match(/\d+/)[0]);

async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  return (await selected(page)).trim();
}

test("the tree has one row for each source block, with exact counts", async (t) => {
  const page = await open(t, "gpt2");
  const rows = await page.getByRole("treeitem").allInnerTexts();
  assert.equal(rows.length, 13);
  assert.match(rows[0], /gpt2.*ids → 50257.*124,439,808.*100\.0%/s);
  assert.match(rows[1], /embedding.*50257 768.*38,597,376.*31\.0%/s);
  assert.match(rows[3], /repeat.*×12.*scan.*85,054,464.*68\.3%/s);
  const meter = page.getByRole("treeitem").nth(3).getByRole("meter");
  assert.ok(Math.abs((await meter.getAttribute("aria-valuenow")) - 68.35) < 0.01);
  assert.match(await page.getByLabel("Parameters by kind").innerText(), /mlp\s+56\.7M/);

  await page.getByRole("treeitem").nth(3).click();
  assert.equal(await page.getByRole("treeitem").count(), 6);
  await page.getByLabel("Definition").selectOption({ label: "block" });
  assert.match(await page.getByRole("treeitem").first().innerText(), /block.*7,087,872/s);
});

test("the flow draws residuals as skips into a merge, and repeat as a dashed box", async (t) => {
  const page = await open(t, "gpt");
  await show(page, "Flow");
  const repeat = page.locator("[data-group=repeat]");
  assert.equal(await repeat.evaluate((box) => getComputedStyle(box).borderStyle), "dashed");
  assert.match(await repeat.getByRole("button").first().innerText(), /×4/);
  assert.equal(await repeat.locator("[data-skip]").count(), 2);

  const skip = await repeat.locator("[data-skip]").first().boundingBox();
  const merge = await repeat.getByLabel("residual").first().boundingBox();
  const layer = await repeat.getByRole("button", { name: "attention" }).boundingBox();
  assert.ok(skip.y < layer.y && skip.x + skip.width > layer.x + layer.width);
  assert.ok(Math.abs(skip.y + skip.height - merge.y - merge.height / 2) < 2);

  await repeat.getByRole("button").first().click();
  assert.equal(await page.locator("[data-skip]").count(), 0);
});

test("in the icicle, width is share of the parameters", async (t) => {
  const page = await open(t, "gpt2");
  await show(page, "Icicle");
  const cell = (name) => page.getByRole("button", { name: new RegExp(`^${name}:`) });
  const width = async (name) => (await cell(name).boundingBox()).width;
  const whole = await width("gpt2");
  assert.ok(Math.abs((await width("embedding")) / whole - 38597376 / 124439808) < 0.005);
  assert.ok(Math.abs((await width("mlp")) / whole - (12 * 4722432) / 124439808) < 0.005);
  await cell("repeat").click();
  assert.equal(await width("repeat"), whole);
  assert.equal(await cell("embedding").count(), 0);
});

test("every view works by keyboard alone", async (t) => {
  const page = await open(t, "gpt");
  const rows = () => page.getByRole("treeitem").count();
  await press(page, "Tab", "Tab", "Tab", "Tab");
  assert.equal(await press(page, "ArrowDown", "ArrowDown", "ArrowDown"), "repeat");
  await press(page, "ArrowLeft");
  assert.equal(await rows(), 6);
  assert.equal(await press(page, "ArrowRight", "ArrowRight"), "block");
  assert.equal(await press(page, "End"), "mlp");
  assert.equal(await press(page, "ArrowLeft"), "gpt");

  assert.equal(await press(page, "Shift+Tab", "ArrowRight", "Tab"), "embedding");
  assert.equal(await press(page, "ArrowDown", "ArrowDown", "Enter"), "repeat");
  assert.equal(await page.locator("[data-skip]").count(), 0);

  await press(page, "Shift+Tab", "Shift+Tab", "Shift+Tab", "ArrowRight", "Tab", "Tab");
  assert.equal(await press(page, "ArrowRight", "ArrowRight", "ArrowDown"), "block");
  assert.equal(await press(page, "ArrowDown", "ArrowRight", "Enter"), "residual");
  const trail = () => page.getByLabel("Zoom").getByRole("button").allInnerTexts();
  assert.deepEqual(await trail(), ["gpt", "repeat", "block", "residual"]);
  assert.equal(await press(page, "Escape", "ArrowDown", "ArrowRight"), "mlp");
  assert.deepEqual(await trail(), ["gpt", "repeat", "block"]);
});

test("the theme follows the system until it is switched", async (t) => {
  const page = await open(t, "xor", undefined, { colorScheme: "dark" });
  assert.ok((await brightness(page)) < 50);
  await page.getByLabel("Dark theme").press("Enter");
  assert.ok((await brightness(page)) > 200);
  await page.getByLabel("Dark theme").press("Enter");
  await page.emulateMedia({ colorScheme: "light" });
  assert.ok((await brightness(page)) < 50);
});

test("names stay text", async (t) => {
  const name = "<!--<script><b>a&amp;b $& é";
  const page = await open(t, name, "(let-dim toString 2) (define constructor (rmsnorm toString))");
  assert.equal(await page.title(), `${name}.jixp · jixp`);
  assert.ok((await page.getByRole("banner").innerText()).includes(name));
  assert.equal(await page.locator("b").count(), 0);
  assert.equal(await page.getByRole("heading", { level: 1 }).innerText(), "constructor");
});

test("a model of a million layers stays small, and one without parameters draws", async (t) => {
  const doubled = Array.from(
    { length: 10 },
    (_, i) => `(define b${i + 1} (chain ${`b${i} `.repeat(4)}))`,
  );
  const bare = "(define bare (rmsnorm 2 #:no-scale))";
  const page = await open(t, "vast", `${bare} (define b0 (layernorm 2)) ${doubled.join(" ")}`);
  assert.match(await page.getByRole("treeitem").first().innerText(), /4,194,304/);
  for (const name of ["Tree", "Flow", "Icicle"]) {
    await show(page, name);
    assert.ok((await page.locator("*").count()) < 3000);
  }
  await page.getByLabel("Definition").selectOption({ label: "bare" });
  await page.getByText("no parameters").waitFor();
  await show(page, "Tree");
  assert.doesNotMatch(await page.locator("main").innerText(), /NaN|Infinity/);
});

for (const [colorScheme, name, width] of [
  ["light", "gpt2", 1280],
  ["dark", "smollm2", 1280],
  ["light", "lm", 390],
]) {
  test(`no view overflows a ${colorScheme} window ${width} wide`, async (t) => {
    const page = await open(t, name, undefined, { colorScheme, viewport: { width, height: 800 } });
    for (const view of ["Tree", "Flow", "Icicle"]) {
      await show(page, view);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      if (process.env.SCREENSHOTS) {
        const path = join(process.env.SCREENSHOTS, `${name}-${view}.png`);
        await page.screenshot({ path, fullPage: true });
      }
    }
  });
}
