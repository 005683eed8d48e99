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
  page.setDefaultTimeout(10_000);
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
const row = (page, name) => page.getByRole("treeitem").getByText(name, { exact: true }).first();
const cell = (page, name) => page.getByRole("button", { name: new RegExp(`^${name}:`) });
const trail = (page) => page.getByLabel("Zoom").getByRole("button").allInnerTexts();
const marked = (page) =>
  page.locator("#view :is([aria-selected=true], [aria-current=true]):not(nav *)");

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

  await page.getByRole("treeitem").nth(3).locator("[data-fold]").click();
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

  await repeat.locator("[data-fold]").first().click();
  assert.equal(await page.locator("[data-skip]").count(), 0);
});

test("the flow draws branches side by side, from a fork to their merge", async (t) => {
  const source = `(define net (chain (sum (conv 3 8 3) (chain (conv 3 8 1) relu))
    (product identity sigmoid) (concat identity tanh)))`;
  const page = await open(t, "branches", source);
  await show(page, "Flow");
  for (const kind of ["sum", "product", "concat"]) {
    const group = page.locator(`[data-group=${kind}]`);
    const branches = await group.locator("[data-branch]").all();
    const [left, right] = await Promise.all(branches.map((branch) => branch.boundingBox()));
    const merge = await group.getByLabel(`the ${kind} of the branches`).boundingBox();
    assert.equal(branches.length, 2);
    assert.ok(left.y === right.y && left.x + left.width <= right.x + 0.5);
    assert.ok(merge.y > left.y + left.height);
    assert.ok(Math.abs(merge.x + merge.width / 2 - right.x) < 2);
  }
  await page.getByRole("button", { name: "conv 3 8 [3 3]" }).click();
  const details = await page.getByLabel("Selected block").innerText();
  assert.match(details, /\(\.\.\., height, width, 8\).*216/s);
});

test("named outputs and a layer of one's own show their names", async (t) => {
  const page = await open(t, "actor_critic");
  await row(page, "log-std").click();
  await row(page, "constant").click();
  assert.match(await page.getByLabel("Selected block").innerText(), /value\s+\[1\]/);
  assert.match(await page.getByLabel("Parameters by kind").innerText(), /layer\s+1$/);
  await show(page, "Flow");
  const ends = await page.locator("[data-branch]").allInnerTexts();
  assert.deepEqual(
    ends.map((text) => text.trim().split("\n").at(-1)),
    ["mean", "log_std", "value"],
  );
});

test("experts are a router above a pile of copies, and are counted as such", async (t) => {
  const page = await open(t, "moe");
  const [router, experts] = [2 * 64 * 8, 2 * 8 * 3 * 64 * 128];
  const rows = (await page.getByRole("treeitem").allInnerTexts()).join("|");
  assert.match(rows, /experts\s+×8[^|]*394,240[^|]*\|router\s+top 2 of 8[^|]*1,024/);
  assert.match(rows, /swiglu[^|]*393,216\s+in all 16,/);
  assert.match(await page.getByLabel("Parameters by kind").innerText(), /swiglu\s+393K/);

  await show(page, "Flow");
  const box = (locator) => locator.boundingBox();
  const gate = await box(page.getByRole("button", { name: "router" }));
  const pile = await box(page.locator("[data-experts]", { hasText: "swiglu" }));
  const merge = await box(page.getByLabel("the weighted sum of 2 of 8 experts"));
  assert.ok(gate.y + gate.height < pile.y && pile.y + pile.height < merge.y);

  await show(page, "Icicle");
  const width = async (name) => (await box(cell(page, name))).width;
  const share = (await width("experts")) / (await width("moe"));
  assert.ok(Math.abs(share - (router + experts) / 451904) < 0.005);
});

for (const name of ["resnet", "vit", "moe", "gru", "actor_critic", "seq2seq"]) {
  test(`every view draws ${name}`, async (t) => {
    const page = await open(t, name);
    for (const view of ["Tree", "Flow", "Icicle"]) {
      await show(page, view);
      assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|null/);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 1280);
      if (process.env.SCREENSHOTS) {
        const path = join(process.env.SCREENSHOTS, `${name}-${view}.png`);
        await page.screenshot({ path, fullPage: true });
      }
    }
  });
}

test("in the icicle, width is share of the parameters", async (t) => {
  const page = await open(t, "gpt2");
  await show(page, "Icicle");
  const width = async (name) => (await cell(page, name).boundingBox()).width;
  const whole = await width("gpt2");
  assert.ok(Math.abs((await width("embedding")) / whole - 38597376 / 124439808) < 0.005);
  assert.ok(Math.abs((await width("mlp")) / whole - (12 * 4722432) / 124439808) < 0.005);
  await cell(page, "repeat").click();
  assert.equal(await width("repeat"), whole);
  assert.equal(await cell(page, "embedding").count(), 0);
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
  assert.deepEqual(await trail(page), ["gpt", "repeat", "block", "residual"]);
  assert.equal(await press(page, "Escape", "ArrowDown", "ArrowRight"), "mlp");
  assert.deepEqual(await trail(page), ["gpt", "repeat", "block"]);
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

/** The numbers and tags in the view that something cuts off, or that lie outside it. */
const clipped = (page) =>
  page.locator("#view").evaluate((view) => {
    const found = [];
    const texts = document.createTreeWalker(view, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const text = texts.currentNode;
      if (!/\d/.test(text.data) && !text.parentElement.matches("span.tinted")) continue;
      const range = document.createRange();
      range.selectNode(text);
      const { left, right, width } = range.getBoundingClientRect();
      for (let box = text.parentElement; width && view.contains(box); box = box.parentElement) {
        if (getComputedStyle(box).overflowX === "visible" && !box.matches("button")) continue;
        const edge = box.getBoundingClientRect();
        if (left < edge.left - 0.5 || right > edge.right + 0.5) found.push(text.data);
      }
    }
    return found;
  });

for (const width of [360, 1024, 1440]) {
  const at = (title, name, check, source) =>
    test(`${width} px: ${title}`, async (t) =>
      check(await open(t, name, source, { viewport: { width, height: 700 } })));

  for (const name of ["gpt2", "smollm2"]) {
    const title = `every count and tag of ${name} is whole, and every view fits`;
    at(title, name, async (page) => {
      for (const view of ["Tree", "Flow", "Icicle"]) {
        await show(page, view);
        if (process.env.SCREENSHOTS) {
          const path = join(process.env.SCREENSHOTS, `${name}-${view}-${width}.png`);
          await page.screenshot({ path, fullPage: true });
        }
        assert.deepEqual(await clipped(page), []);
        assert.ok(await page.locator("#view").evaluate((e) => e.scrollWidth <= e.clientWidth));
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
        if (view !== "Icicle")
          assert.ok(await page.locator("#view").getByText("causal").isVisible());
      }
    });
  }

  const deep = `(define deep ${"(repeat 2 (residual ".repeat(15)} (layernorm 8) ${"))".repeat(15)})`;
  at(
    "a flow that cannot fit scrolls to both its edges",
    "deep",
    async (page) => {
      await show(page, "Flow");
      const [view, outer] = [page.locator("#view"), page.locator("[data-group]").first()];
      const frame = await view.boundingBox();
      assert.ok((await outer.boundingBox()).x >= frame.x);
      await view.hover({ position: { x: 5, y: 5 } });
      await page.mouse.wheel(5000, 0);
      await page.waitForFunction(() => {
        const { scrollLeft, clientWidth, scrollWidth } = document.getElementById("view");
        return scrollLeft > 0 && scrollLeft + clientWidth >= scrollWidth - 1;
      });
      const box = await outer.boundingBox();
      assert.ok(box.x + box.width <= frame.x + frame.width);
    },
    deep,
  );

  at("a selected layer's details are in view", "smollm2", async (page) => {
    const details = page.getByLabel("Selected block");
    for (const view of ["Tree", "Flow"]) {
      await show(page, view);
      for (const name of ["embedding", "attention", "tied-head"]) {
        await page.locator("#view").getByText(name, { exact: true }).click();
        assert.equal((await selected(page)).trim(), name);
        const { y, height } = await details.boundingBox();
        assert.ok(y >= 0 && y + height <= 700, `${name} in the ${view}`);
        const chosen = await marked(page).boundingBox();
        if (width < 1024) assert.ok(chosen.y < y, `the details cover ${name}`);
        assert.ok(await details.evaluate((e) => e.scrollHeight <= e.clientHeight));
      }
    }
  });

  at("a branch's name selects it, and only its arrow folds it", "gpt", async (page) => {
    for (const view of ["Tree", "Flow"]) {
      await show(page, view);
      const branch = page.locator("#view [aria-expanded]", { hasText: "block" });
      await branch.getByText("block").click();
      assert.equal((await selected(page)).trim(), "block");
      for (const expanded of ["true", "false"]) {
        assert.equal(await branch.getAttribute("aria-expanded"), expanded);
        await branch.locator("[data-fold]").click();
      }
    }
  });

  at("a repeated block's count says each or all", "gpt2", async (page) => {
    const rows = await page.getByRole("treeitem").allInnerTexts();
    assert.doesNotMatch(rows[1], /all|each/);
    for (const i of [3, 4]) assert.match(rows[i], /85,054,464\s+in all 12,\s+7\.09M each/);
    await row(page, "repeat").click();
    const details = await page.getByLabel("Selected block").innerText();
    assert.match(details, /in all\s+85,054,464\s+copies\s+12\s+in each\s+7,087,872/);
    await show(page, "Flow");
    assert.match(await page.getByRole("button", { name: "mlp" }).innerText(), /56\.7M in all/);
    await page.locator("[data-fold]").first().click();
    assert.match(await page.locator("[data-group=repeat]").innerText(), /85\.1M in all/);
    await show(page, "Icicle");
    assert.match(await cell(page, "repeat").innerText(), /85\.1M in all/);
  });

  at("Esc zooms out wherever the focus is", "gpt2", async (page) => {
    await show(page, "Icicle");
    await cell(page, "block").click();
    await page.getByRole("heading", { level: 1 }).click();
    await page.keyboard.press("Escape");
    assert.deepEqual(await trail(page), ["gpt2", "repeat"]);
  });

  at("a chosen theme outlasts a reload", "xor", async (page) => {
    for (const dark of [true, false]) {
      await page.getByLabel("Dark theme").click();
      await page.reload();
      assert.equal(await page.getByLabel("Dark theme").getAttribute("aria-pressed"), `${dark}`);
      assert.equal((await brightness(page)) < 50, dark);
    }
  });

  const nested = `(define small (chain (rmsnorm 8) (mlp 8 [] 8)))
    (define net (chain (embedding 9999 8) (repeat 2 (residual small)) (tied-head)))`;
  at(
    "every view marks what the details describe",
    "nested",
    async (page) => {
      const agree = async (name) => {
        for (const view of ["Icicle", "Flow", "Tree"]) {
          await show(page, view);
          assert.equal((await selected(page)).trim(), name);
          const text =
            (await marked(page).getAttribute("aria-label")) ?? (await marked(page).innerText());
          assert.ok(text.trim().startsWith(name), `the ${view} marks ${text}`);
        }
      };
      for (const name of ["rmsnorm", "residual", "small", "tied-head"]) {
        await row(page, name).click();
        await agree(name);
      }
      await page.getByRole("treeitem").nth(2).locator("[data-fold]").click();
      await agree("repeat");
      await show(page, "Icicle");
      await cell(page, "repeat").click();
      await cell(page, "mlp").click();
      await agree("mlp");
      await show(page, "Icicle");
      await page.getByLabel("Zoom").getByRole("button", { name: "net" }).click();
      assert.equal((await selected(page)).trim(), "net");
      assert.match(await marked(page).getAttribute("aria-label"), /^net:/);
    },
    nested,
  );

  at("the smallest layer in the icicle can be hit", "gpt2", async (page) => {
    await show(page, "Icicle");
    for (const button of await page.getByLabel("Parameter map").getByRole("button").all()) {
      const box = await button.boundingBox();
      assert.ok(box.width >= 24 && box.height >= 24);
    }
    await cell(page, "layernorm").last().click();
    assert.match(await page.getByLabel("Selected block").innerText(), /layernorm.*1,536/s);
  });

  at(
    "a size just under 1 MB reads 1.0 MB",
    "edge",
    async (page) => assert.ok(await page.getByText("1.0 MB", { exact: true }).isVisible()),
    "(define edge (rmsnorm 249999))",
  );
}
