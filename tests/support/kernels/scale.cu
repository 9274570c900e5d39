// The source of scale.fatbin, which nvcc 12.9 made with:
//   nvcc -fatbin -o scale.fatbin scale.cu -Xfatbin=-compress-all -gencode 'arch=compute_80,code=[sm_80,compute_80]' \
//       -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_100f,code=sm_100f
extern "C" __global__ void scale(float *values, float by) { values[threadIdx.x] *= by; }
