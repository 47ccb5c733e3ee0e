import assert from 'node:assert/strict'
import { test } from 'node:test'
import { current, e2b, eventually, refuses, shareSandbox } from './sdk.mjs'

let commands, pty, git
shareSandbox(e2b.Sandbox, { envs: { A: 'sandbox', B: 'sandbox' } }, (sandbox) => ({ commands, pty, git } = sandbox))
const out = async (...args) => (await commands.run(...args)).stdout
const background = { background: true }
const isGone = async (pid) => !(await commands.list()).some((each) => each.pid === pid)

test('a command runs as user, at home, with sudo', async () => {
  assert.deepEqual(await commands.run('echo $USER $PWD $A $B; sudo id -u >&2', { envs: { B: 'call' } }), {
    exitCode: 0, error: undefined, stdout: 'user /home/user sandbox call\n', stderr: '0\n',
  })
  assert.equal(await out('mkdir -p ~/sub; echo $PWD', { user: 'root' }), '/root\n')
  assert.equal(await out('pwd', { user: 'root', cwd: 'sub' }), '/root/sub\n')
  assert.equal(await out('pwd; cat', { cwd: '/tmp' }), '/tmp\n')
})

test('a failure says what it was', async () => {
  await assert.rejects(commands.run('echo no >&2; exit 3'), { name: 'CommandExitError', exitCode: 3, stderr: 'no\n', error: 'exit status 3' })
  await assert.rejects(commands.run('kill -TERM $$'), { exitCode: -1, error: 'signal: terminated' })
  await refuses(commands.run('true', { cwd: '/missing' }), 'InvalidArgumentError', '/missing')
  await refuses(commands.run('true', { user: 'nobody-here' }), 'AuthenticationError', 'nobody-here')
  await refuses(commands.run('echo ' + 'a'.repeat(140_000)), 'InvalidArgumentError', 'at most')
  await refuses(commands.connect(999_999), 'NotFoundError')
  await refuses(commands.sendStdin(999_999, 'a'), 'NotFoundError')
  assert.equal(await commands.kill(999_999), false)
})

test('all of the output arrives, also to a slow reader', async () => {
  let pieces = 0
  const onStdout = () => (pieces++ < 5 ? new Promise((resolve) => setTimeout(resolve, 50)) : null)
  const stdout = await out('yes é€ | head -n 1500000', { onStdout })
  assert.ok(stdout === 'é€\n'.repeat(1_500_000) && pieces > 5)
})

test('a timeout ends the command, and a hang-up does not', async () => {
  const late = await commands.run('sleep 600', { ...background, timeoutMs: 3000 })
  const left = await commands.run('echo first; read -r line; echo "got $line"', { ...background, stdin: true, envs: { C: 'c' }, cwd: '/tmp' })
  await eventually(() => left.stdout === 'first\n')
  await left.disconnect()
  await refuses(late.wait(), 'TimeoutError')
  await eventually(() => isGone(late.pid))
  assert.deepEqual(await commands.list(), [
    { pid: left.pid, cmd: '/bin/bash', args: ['-l', '-c', 'echo first; read -r line; echo "got $line"'], envs: { C: 'c' }, cwd: '/tmp' },
  ])
  const both = [await commands.connect(left.pid), await commands.connect(left.pid)]
  await commands.sendStdin(left.pid, 'a line\n')
  for (const handle of both) assert.equal((await handle.wait()).stdout, 'got a line\n')
  assert.equal((await (await commands.connect(left.pid)).wait()).exitCode, 0)
})

test('a pid is real, and a kill ends all that it has started', async () => {
  const shell = await commands.run('setsid sleep 600 & echo $$ $!; wait', background)
  const [own, child] = (await eventually(() => shell.stdout)).split(' ').map(Number)
  assert.equal(own, shell.pid)
  await assert.rejects(shell.sendStdin('a'), /input is closed/)
  assert.equal(await shell.kill(), true)
  await assert.rejects(shell.wait(), { exitCode: -1, error: 'signal: killed' })
  await eventually(async () => (await out(`kill -0 ${child} || echo gone`)) === 'gone\n')
  assert.equal(await commands.kill(shell.pid), false)
})

test('many commands run at once', async () => {
  const numbers = [...Array(40).keys()]
  assert.deepEqual(await Promise.all(numbers.map((n) => out(`echo -n ${n}`))), numbers.map(String))
})

test('input is written, streamed and closed', async () => {
  const sum = await commands.run('wc -c', { ...background, stdin: true })
  await sum.sendStdin('a'.repeat(2_000_000))
  if (current) {
    const input = commands.streamInput(sum.pid)
    for (const piece of ['b'.repeat(2_000_000), new Uint8Array([0, 255])]) await input.send(piece)
    await input.close()
    await refuses(commands.streamInput(999_999).close(), 'NotFoundError')
  }
  await sum.closeStdin()
  assert.equal((await sum.wait()).stdout, current ? '4000002\n' : '2000000\n')
})

test('a terminal has a size, and outlives its connection', async () => {
  let screen = ''
  const onData = (data) => (screen += Buffer.from(data))
  const type = (pid, text) => pty.sendInput(pid, Buffer.from(text))
  const first = await pty.create({ cols: 100, rows: 30, onData, envs: { C: 'c' } })
  await type(first.pid, 'echo $(stty size) $TERM $C\n')
  // Before each prompt readline reads the size and sets it again, which would undo a resize.
  await eventually(() => screen.includes('30 100 xterm-256color c') && screen.endsWith('$ '))
  await first.disconnect()
  const second = await pty.connect(first.pid, { onData })
  await pty.resize(first.pid, { cols: 50, rows: 20 })
  await assert.rejects(commands.sendStdin(first.pid, 'a'), /has a terminal/)
  if (current) {
    const input = pty.streamInput(first.pid)
    await input.send('stty size; exit 4\n')
    await input.close()
  } else await type(first.pid, 'stty size; exit 4\n')
  await assert.rejects(second.wait(), { exitCode: 4 })
  assert.match(screen, /20 50\r\n/)

  const other = await pty.create({ cols: 80, rows: 24, onData })
  assert.equal(await pty.kill(other.pid), true)
  await assert.rejects(other.wait(), { exitCode: -1 })
  assert.equal(await pty.kill(other.pid), false)
  await refuses(pty.resize(other.pid, { cols: 1, rows: 1 }), 'NotFoundError')
})

test('git works', async () => {
  const [origin, one, two] = ['/tmp/origin', '/tmp/one', '/tmp/two']
  await git.configureUser('A Model', 'model@example.invalid')
  await git.init(origin, { bare: true })
  await git.init(one)
  await git.remoteAdd(one, 'origin', origin)
  assert.equal(await git.remoteGet(one, 'origin'), origin)
  await commands.run('echo 1 > a', { cwd: one })
  await git.add(one)
  await git.commit(one, 'First')
  await git.push(one, { remote: 'origin', branch: 'main' })
  await git.clone(origin, { path: two })
  await git.pull(two)
  await git.createBranch(two, 'side')
  await git.checkoutBranch(two, 'main')
  assert.deepEqual(await git.branches(two), { branches: ['main', 'side'], currentBranch: 'main' })
  await git.deleteBranch(two, 'side')
  await commands.run('echo 2 > a; git add a', { cwd: two })
  await git.reset(two)
  assert.equal((await git.status(two)).isClean, false)
  await git.restore(two, { paths: ['a'] })
  assert.equal(await out('git log --format=%an; cat a', { cwd: two }), 'A Model\n1\n')
  await git.dangerouslyAuthenticate({ username: 'a', password: 'b', host: 'git.invalid' })
  await git.setConfig('pull.rebase', 'true')
  assert.equal(await git.getConfig('pull.rebase'), 'true')
})
