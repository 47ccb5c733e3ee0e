#include "textflag.h"

#define SYS_getpid 172

// entry is the binary's first instruction. PID 1 is the guest, and goes on to Go's runtime.
TEXT entry(SB), NOSPLIT|NOFRAME, $0
	MOVD $SYS_getpid, R8
	SVC
	CMP  $1, R0
	BNE  client
	MOVB R0, ·linked(SB)
	JMP  _rt0_arm64_linux(SB)

client:
	MOVD $·goroutine(SB), g
	MOVD RSP, R0
	SUB  $16, RSP
	MOVD R0, 8(RSP)
	CALL ·start(SB)
	UNDEF
