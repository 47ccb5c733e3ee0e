import assert from 'node:assert/strict'
import { test } from 'node:test'
import { current, eventually, interpreter, refuses, shareSandbox } from './sdk.mjs'

// After a refusal the SDK leaves its timer of a minute running, for which Node would wait at the end.
const setTimer = globalThis.setTimeout
globalThis.setTimeout = (action, ms, ...args) => (ms >= 60_000 ? setTimer(action, ms, ...args).unref() : setTimer(action, ms, ...args))

let sandbox
shareSandbox(interpreter.Sandbox, { envs: { A: 'sandbox' } }, (made) => (sandbox = made))
const run = (...args) => sandbox.runCode(...args)
const text = async (...args) => (await run(...args)).text
const out = async (...args) => (await run(...args)).logs.stdout.join('')

test('a cell keeps its variables, and gives its output and its value', async () => {
  const seen = []
  const note = (what) => (message) => seen.push(`${what} ${message.line ?? message.text}`)
  const cell = await run('import os, sys\nx = 20\nprint("a", 1)\nprint("b", file=sys.stderr)\ndisplay(7)\n"text"', {
    onStdout: note('out'), onStderr: note('err'), onResult: note('result'),
  })
  assert.deepEqual(cell.toJSON().logs, { stdout: ['a 1\n'], stderr: ['b\n'] })
  assert.deepEqual(seen, ['out a 1\n', 'err b\n', 'result 7', 'result text'])
  assert.deepEqual([cell.text, cell.executionCount, cell.error, cell.results.map((each) => each.isMainResult)], ['text', 1, undefined, [false, true]])
  const next = await run('x + 22')
  assert.deepEqual([next.text, next.executionCount], ['42', 2])
  assert.equal(await out('print(os.getuid(), os.getcwd(), os.environ["A"], os.environ["B"])', { envs: { B: 'call' } }), '0 /home/user sandbox call\n')
  assert.equal(await text('"B" in os.environ'), 'False')
  await sandbox.files.write('helper.py', 'answer = 42')
  assert.equal(await text('import helper; helper.answer'), '42')
})

test('output comes while a cell runs, and a hang-up interrupts it', async () => {
  let printed = false
  const waiting = run('import time\nprint("begun")\nwhile not os.path.exists("go"): time.sleep(0.01)', { onStdout: () => (printed = true) })
  await eventually(() => printed)
  await sandbox.files.write('go', '')
  await waiting
  await refuses(run('y = 1; time.sleep(600)', { timeoutMs: 500 }), 'TimeoutError')
  assert.equal(await text('y'), '1')
})

test('an exception is an error, also as the answer of an agent', async () => {
  const { error, logs } = await run('def f(): 1 / 0\nf()')
  assert.deepEqual([error.name, error.value, logs.stderr], ['ZeroDivisionError', 'division by zero', []])
  assert.match(error.traceback, /def f\(\): 1 \/ 0/)
  const answer = (await run('class FinalAnswerException(BaseException): pass\nraise FinalAnswerException("a" * 2_000_000)')).error
  assert.deepEqual([answer.name, answer.value.length], ['FinalAnswerException', 2_000_000])
  assert.deepEqual({ ...(await run('sys.exit(3)')).error }, { name: 'SystemExit', value: '3', traceback: '' })
  const { stdout, stderr } = (await run('print("a" * 1_000_100)')).logs
  assert.deepEqual([stdout.join('').length, stderr.join('').includes('left out 101 bytes')], [1_000_000, true])
})

test('bash is a language, and others are refused by name', async () => {
  const bash = { language: 'bash' }
  await run('count=3; cd /tmp', bash)
  assert.equal(await out('echo $count $PWD $A $B', { ...bash, envs: { B: 'call' } }), '3 /tmp sandbox call\n')
  assert.deepEqual({ ...(await run('(exit 4)', bash)).error }, { name: 'ExitStatus', value: '4', traceback: '' })
  for (const language of ['r', 'java', 'typescript']) await refuses(run('1', { language }), 'SandboxError', '400')
  await refuses(run('1', { language: 'js' }), 'SandboxError', current ? 'Node.js' : '400')
  await refuses(sandbox.createCodeContext({ language: 'javascript' }), 'SandboxError', '400')
  await refuses(run(42), 'SandboxError', '422')
})

test('contexts are made, listed, restarted and removed', async () => {
  const [one, two] = [await sandbox.createCodeContext({ cwd: '/tmp/work' }), await sandbox.createCodeContext({ language: 'bash' })]
  assert.deepEqual([one.language, one.cwd, two.language, two.cwd], ['python', '/tmp/work', 'bash', '/home/user'])
  const listed = await sandbox.listCodeContexts()
  assert.deepEqual([listed.map((each) => each.language), listed.slice(2)], [['python', 'bash', 'python', 'bash'], [one, two]])
  const context = one
  assert.equal((await run('x', { context })).error.name, 'NameError')
  assert.equal(await out('pwd', { context: two }), '/home/user\n')

  let begun = false
  const stuck = run('import os, time\nz = os.chdir("/")\nprint()\ntime.sleep(600)', { context, onStdout: () => (begun = true) })
  await eventually(() => begun)
  await sandbox.restartCodeContext(one)
  assert.equal((await stuck).error.name, 'UnexpectedEndOfExecution')
  const fresh = await run('import os; (os.getcwd(), "z" in globals())', { context })
  assert.deepEqual([fresh.text, fresh.executionCount, fresh.logs.stderr], ["('/tmp/work', False)", 1, []])

  await sandbox.removeCodeContext(one)
  await refuses(run('1', { context }), 'NotFoundError')
  for (const call of ['removeCodeContext', 'restartCodeContext']) for (const id of [one.id, 'other']) await refuses(sandbox[call](id), 'NotFoundError')
})

test('lists, dicts and DataFrames come as data', async () => {
  assert.deepEqual((await run('{"a": [1, 2.5, None, float("nan")], 3: (True, {"b"})}')).results[0].json, { a: [1, 2.5, null, null], 3: [true, "{'b'}"] })
  const looped = await run('loop = []; loop.append(loop); loop')
  assert.deepEqual([looped.text, looped.results[0].json], ['[[...]]', undefined])
  assert.match(looped.logs.stderr.join(''), /left out the data of a result/)
  const [frame] = (await run(`
import numpy as np, pandas as pd
pd.DataFrame({"n": [1, 2], "x": [0.5, np.nan], "s": ["é", None], "day": pd.to_datetime(["2024-01-31", None]), 7: pd.array([1, None], dtype="Int64")})`)).results
  assert.deepEqual(frame.data, { n: [1, 2], x: [0.5, null], s: ['é', null], day: ['2024-01-31T00:00:00', null], 7: [1, null] })
  assert.deepEqual([frame.formats(), frame.toJSON().html.includes('<table')], [['html', 'data'], true])
  const large = await run('pd.DataFrame(np.zeros((300_000, 2)))')
  assert.deepEqual(large.results[0].formats(), ['html'])
  assert.match(large.logs.stderr.join(''), /left out the data of a result, a DataFrame: it has more than/)
})

test('a cell ends with its sandbox', async () => {
  let begun = false
  const stuck = run('print(); time.sleep(600)', { onStdout: () => (begun = true) })
  const ended = refuses(stuck, 'TimeoutError', 'killed')
  await eventually(() => begun)
  await sandbox.kill()
  await ended
  await refuses(run('1'), 'TimeoutError', 'was not found')
})
