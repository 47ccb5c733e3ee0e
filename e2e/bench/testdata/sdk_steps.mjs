// The steps of TestE2B, through E2B's SDK.
import assert from 'node:assert/strict'
import { createInterface } from 'node:readline'
import { e2b, interpreter } from '../../testdata/e2b/sdk.mjs'

let notebook
let count = 0
for await (const step of createInterface({ input: process.stdin })) {
  count++
  if (step !== 'create') notebook ??= await interpreter.Sandbox.create()
  const began = performance.now()
  let sandbox
  if (step === 'create') {
    sandbox = await e2b.Sandbox.create()
    assert.equal((await sandbox.commands.run(`echo ${count}`)).stdout, `${count}\n`)
  } else if (step === 'cell') {
    assert.equal((await notebook.runCode(`print(${count} + 1)`)).logs.stdout.join(''), `${count + 1}\n`)
  } else {
    const { results } = await notebook.runCode(`import pandas; pandas.DataFrame({'n': range(${count}, ${count} + 20)})`)
    assert.ok(results[0].html.includes(`<td>${count}</td>`))
  }
  const took = performance.now() - began
  await sandbox?.kill()
  console.log(took)
}
