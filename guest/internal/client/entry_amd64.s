#include "textflag.h"

#define SYS_getpid 39
#define SYS_arch_prctl 158
#define ARCH_SET_FS 0x1002

// entry is the binary's first instruction. PID 1 is the guest, and goes on to Go's runtime.
TEXT entry(SB), NOSPLIT|NOFRAME, $0
	MOVQ $SYS_getpid, AX
	SYSCALL
	CMPQ AX, $1
	JNE  client
	MOVB $1, ·linked(SB)
	JMP  _rt0_amd64_linux(SB)

client:
	// Compiled code finds its goroutine in the word below FS.
	LEAQ ·goroutine(SB), AX
	MOVQ AX, (AX)
	LEAQ 8(AX), SI
	MOVQ $ARCH_SET_FS, DI
	MOVQ $SYS_arch_prctl, AX
	SYSCALL
	MOVQ SP, AX
	ADJSP $16
	MOVQ AX, (SP)
	CALL ·start(SB)
	ADJSP $-16
	UNDEF
