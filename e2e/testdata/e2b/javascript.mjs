import assert from 'node:assert/strict'
import { test } from 'node:test'
import { interpreter, refuses, shareSandbox } from './sdk.mjs'

let sandbox
shareSandbox(interpreter.Sandbox, { template: process.env.IMAGE, envs: { A: 'sandbox' } }, (made) => (sandbox = made))
const run = (code, options) => sandbox.runCode(code, { language: 'js', ...options })
const text = async (...args) => (await run(...args)).text

test('a cell keeps its variables, may declare them again, and may await', async () => {
  const cell = await run('const x = 20; console.log("a", [1]); console.error("b"); require("child_process").execSync("echo c", { stdio: "inherit" }); x')
  assert.deepEqual([cell.logs.stdout.join(''), cell.logs.stderr, cell.text, cell.executionCount], ['a [ 1 ]\nc\n', ['b\n'], '20', 1])
  assert.equal(await text('const x = await new Promise((resolve) => setTimeout(resolve, 10, 21)); function twice(n) { return 2 * n }'), undefined)
  assert.equal(await text('Promise.resolve(twice(x))'), '42')
  assert.deepEqual((await run('({ cwd: process.cwd(), env: [process.env.A, process.env.B] })', { envs: { B: 'a=b' } })).results[0].json, {
    cwd: '/home/user', env: ['sandbox', 'a=b'],
  })
  assert.equal(await text('"B" in process.env'), 'false')
  const large = await run('function process() {}; Array(5e6).fill(0)', { envs: { B: 'b' } })
  assert.deepEqual([large.results[0].json, large.text.endsWith('more items\n]'), large.logs.stderr.length], [undefined, true, 1])
  assert.equal(await text('x', { envs: { B: 'b' } }), '21')
})

test('imports work, and text that looks like one stays', async () => {
  await sandbox.files.write('own.mjs', 'export default 1; export const two = 2')
  const code = `import one, { two as second } from './own.mjs'
import * as path from "node:path"
const source = \`
import fs from 'fs'\` + "import('a')"
;[one, second, path.sep, (await import('node:os')).EOL, source]`
  assert.deepEqual((await run(code)).results[0].json, [1, 2, '/', '\n', "\nimport fs from 'fs'import('a')"])
})

test('an error has its name and line, and an interrupt keeps the variables', async () => {
  const { error } = await run('\nnull.a')
  assert.deepEqual([error.name, error.traceback.split('\n').slice(1).map((line) => line.replace(/cell-\d+/, 'cell'))], ['TypeError', ['    at cell:2:6']])
  assert.equal((await run('let = = 1')).error.name, 'SyntaxError')
  assert.equal((await run('throw "plain"')).error.value, "'plain'")
  await run('setTimeout(() => { throw new Error("late") }); Promise.reject(new Error("unheard")); 1')
  for (const code of ['while (true) {}', 'await new Promise(() => {})']) await refuses(run(code, { timeoutMs: 300 }), 'TimeoutError')
  assert.equal(await text('x'), '21')
})
