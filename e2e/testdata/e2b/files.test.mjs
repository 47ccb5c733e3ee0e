import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { buffer } from 'node:stream/consumers'
import { test } from 'node:test'
import { current, e2b, eventually, refuses, shareSandbox } from './sdk.mjs'

let sandbox, files
shareSandbox(e2b.Sandbox, {}, (made) => ({ files } = sandbox = made))
const out = async (...args) => (await sandbox.commands.run(...args)).stdout

test('a file is read as it was written, in every form', async () => {
  const bytes = randomBytes(3_000_000)
  const blob = new Blob([bytes])
  for (const [data, options] of [[blob, {}], [blob, { useOctetStream: true }], [blob, { gzip: true }], [blob.stream(), {}]]) {
    assert.deepEqual(await files.write('a/b.bin', data, options), { name: 'b.bin', path: '/home/user/a/b.bin', type: 'file', metadata: undefined })
    assert.ok(bytes.equals(await files.read('~/a/b.bin', { format: 'bytes', gzip: true })))
    await files.remove('a')
  }
  await files.write('b.bin', blob)
  assert.ok(bytes.equals(await buffer(await files.read('b.bin', { format: 'stream' }))))
  assert.equal((await files.read('b.bin', { format: 'blob' })).size, bytes.length)
  await files.write('empty', '')
  assert.equal(await files.read('empty'), '')
})

test('several files are written at once, whatever their names', async () => {
  const names = ['/tmp/many/a/b.txt', '/tmp/many/日本 語.txt', '/tmp/many/"quoted" 100%;.txt', '/tmp/many/back\\slash', '/tmp/many/new\nline']
  const written = await files.writeFiles(names.map((path) => ({ path, data: `in ${path}` })))
  assert.deepEqual(written.map((each) => each.path), names)
  for (const path of names) assert.equal(await files.read(path), `in ${path}`)
})

test("file calls have root's rights, and what they make is their user's", async () => {
  await files.write('/app/src/main.py', 'print(1)')
  await files.write('secret', 'root only', { user: 'root' })
  assert.equal(await files.makeDir('/opt/a/b'), true)
  assert.equal(await out('stat -c %U:%G /app /app/src/main.py /opt/a/b; sudo stat -c %U /root/secret'), 'user:user\n'.repeat(3) + 'root\n')
  assert.equal(await files.read('/root/secret'), 'root only')
  await files.write('/root/secret', 'changed')
  assert.deepEqual([(await files.getInfo('/root/secret')).owner, await files.read('secret', { user: 'root' })], ['root', 'changed'])
  await assert.rejects(out('cat /root/secret'), { exitCode: 1 })
})

test('entries describe files, folders and links', async () => {
  await files.write('tree/dir/deep/file', 'abc', { metadata: { Author: 'a model', n: '1' } })
  await out('cd tree; chmod 750 dir/deep/file; ln -s dir link; ln -s nowhere dangling')
  const { modifiedTime, ...file } = await files.getInfo('tree/dir/deep/file')
  assert.ok(Math.abs(modifiedTime - Date.now()) < 120_000)
  assert.deepEqual(file, {
    name: 'file', type: 'file', path: '/home/user/tree/dir/deep/file', size: 3, mode: 0o750, permissions: '-rwxr-x---',
    owner: 'user', group: 'user', symlinkTarget: undefined, metadata: { author: 'a model', n: '1' },
  })
  const list = async (...args) => (await files.list(...args)).map((each) => `${each.type} ${each.path.slice(16)} ${each.symlinkTarget ?? ''}`.trim())
  const link = `${current ? 'symlink' : 'dir'} link /home/user/tree/dir`
  assert.deepEqual(await list('tree'), ['symlink dangling /home/user/tree/nowhere', 'dir dir', link])
  assert.deepEqual((await list('tree/', { depth: 2 })).slice(1), ['dir dir', 'dir dir/deep', link])
  assert.deepEqual(await list('tree/link', { depth: 9 }), ['dir link/deep', 'file link/deep/file'])

  const moved = await files.rename('tree/dir/deep/file', 'tree/new/name')
  assert.deepEqual([moved.path, moved.metadata.n], ['/home/user/tree/new/name', '1'])
  assert.deepEqual((await files.write('tree/new/name', '', { metadata: { m: '2' } })).metadata, { m: '2' })
  assert.deepEqual([await files.exists('tree/new/name'), await files.exists('tree/dir/deep/file'), await files.exists('tree/new/name/below')], [true, false, false])
  assert.equal(await files.makeDir('tree/new'), false)
  await out('mkdir wide; cd wide; seq 2500 | xargs touch')
  assert.equal((await files.list('wide')).length, 2500)
  for (const _ of [1, 2]) await files.remove('tree')
  assert.equal(await files.exists('tree'), false)
})

test('a failure says what it was', async () => {
  await files.write('plain', '')
  for (const call of ['read', 'list', 'getInfo', 'watchDir']) await refuses(files[call]('missing'), 'FileNotFoundError', 'missing')
  await refuses(files.rename('missing', 'other'), 'FileNotFoundError')
  for (const call of ['list', 'makeDir', 'watchDir']) await refuses(files[call]('plain'), 'InvalidArgumentError', 'not a directory')
  await refuses(files.read('/tmp'), 'InvalidArgumentError', 'directory')
  await refuses(files.write('/tmp', 'a'.repeat(1_000_000)), 'InvalidArgumentError', 'directory')
  await refuses(files.write('a', '', { metadata: { a: 'b'.repeat(5000) } }), 'InvalidArgumentError', 'metadata')
  for (const call of ['read', 'list']) await refuses(files[call]('plain', { user: 'nobody-here' }), 'AuthenticationError', 'nobody-here')
  await refuses(files.write('/.llm-sandbox/run/large', new Blob([Buffer.alloc(140 << 20)]), { gzip: true }), 'NotEnoughSpaceError')
})

test('a watch gives changes until it is stopped', async () => {
  await files.makeDir('watched/below')
  const [flat, deep] = [[], []]
  const exits = []
  const onExit = (error) => exits.push(error?.name)
  const handles = [
    await files.watchDir('watched', ({ type, name }) => flat.push(`${type} ${name}`)),
    await files.watchDir('watched', ({ type, name, entry }) => deep.push(`${type} ${name} ${entry?.size}`), { recursive: true, includeEntry: true }),
  ]
  await files.write('watched/below/a', 'abc')
  await eventually(() => deep.length === 2)
  assert.deepEqual(deep, ['create below/a 3', 'write below/a 3'])
  await out('cd watched; echo > b; chmod 600 b; mv b c; rm c')
  await eventually(() => flat.includes('remove c'))
  assert.deepEqual([...new Set(flat)], ['create b', 'write b', 'chmod b', 'rename b', 'create c', 'remove c'])
  for (const handle of handles) await handle.stop()
  await files.watchDir('watched', () => {}, { timeoutMs: 1500, onExit })
  await eventually(() => exits.length > 0)
  assert.deepEqual(exits, ['TimeoutError'])
})

test('a signed URL opens one file, one way, for a while', async () => {
  const post = (url, text) => {
    const body = new FormData()
    body.append('file', new Blob([text]), '/tmp/by-name')
    return fetch(url, { method: 'POST', body })
  }
  const [up, down] = [await sandbox.uploadUrl('page.html'), await sandbox.downloadUrl('page.html', { useSignatureExpiration: 600 })]
  assert.equal((await post(up, '<script>')).status, 200)
  const reply = await fetch(down, { headers: { Range: 'bytes=1-6' } })
  assert.deepEqual(
    [reply.status, await reply.text(), ...['content-disposition', 'content-security-policy', 'content-type'].map((name) => reply.headers.get(name))],
    [206, 'script', 'attachment; filename=page.html', 'sandbox', 'application/octet-stream'],
  )
  assert.equal((await post(await sandbox.uploadUrl(undefined, { user: 'root' }), 'a')).status, 200)
  assert.equal((await files.getInfo('/tmp/by-name')).owner, 'root')

  const expired = await sandbox.downloadUrl('page.html', { useSignatureExpiration: -5 })
  const tampered = [up, expired, down.replace('page.html', 'plain'), `${down}&username=root`, down.replace(/expiration=\d/, '$&0'), down.split('&signature=')[0]]
  for (const url of tampered) assert.ok([401, 502].includes((await fetch(url)).status), url)
  assert.equal((await post(down, 'b')).status, 401)
  assert.equal(await files.read('page.html'), '<script>')
})
